//! A small interpreter's memory, and any damage to it. The fuzz target shares this.

use cpython_frames::layout::*;
use cpython_frames::{FreedCode, Interpreter, Keys, MAX_FRAMES, Memory, Reader, Types};

const BASE: usize = 0x10_000;
const SIZE: usize = 8192;
const TID: u32 = 77;
/// Far more than the bounds allow for, so that only a loop without one fails.
const MAX_READS: usize = 10_000_000;

static FREED: FreedCode = FreedCode::new();

struct Image {
    bytes: Vec<u8>,
    used: usize,
    reads: usize,
    /// Before which read to write, where, and what. The next is last.
    edits: Vec<(usize, usize, Vec<u8>)>,
}

impl Memory for Image {
    fn gather(&mut self, ranges: &[(usize, usize)], buffer: &mut [u8]) -> usize {
        while let Some((_, at, bytes)) = self.edits.pop_if(|(when, ..)| *when <= self.reads) {
            self.bytes[at..].iter_mut().zip(bytes).for_each(|(old, new)| *old = new);
            FREED.note(BASE + at);
        }
        self.reads += 1;
        assert!(self.reads < MAX_READS && buffer.len() <= 8 << 20);
        let mut copied = 0;
        for &(address, length) in ranges {
            let there = address.checked_sub(BASE).and_then(|at| self.bytes.get(at..)?.get(..length));
            let Some(there) = there else { break };
            buffer[copied..][..length].copy_from_slice(there);
            copied += length;
        }
        copied
    }
}

impl Image {
    fn put(&mut self, address: usize, bytes: &[u8]) {
        self.bytes[address - BASE..][..bytes.len()].copy_from_slice(bytes);
    }

    /// A structure with these words at these offsets.
    fn add(&mut self, size: usize, words: &[(usize, usize)]) -> usize {
        let address = BASE + self.used;
        self.used += size.next_multiple_of(8);
        words.iter().for_each(|(offset, word)| self.put(address + offset, &word.to_ne_bytes()));
        address
    }

    fn with_data(&mut self, header: usize, words: &[(usize, usize)], data: &[u8]) -> usize {
        let address = self.add(header + data.len(), &[words, &[(OBJECT_LENGTH, data.len())]].concat());
        self.put(address + header, data);
        address
    }

    /// With one entry, and a hash table of eight bytes.
    fn dict(&mut self, python: &Interpreter, key: usize, value: usize) -> usize {
        let keys = match python.layout.minor {
            ..=10 => self.add(72, &[(8, 8), (32, 1), (48, key), (56, key), (64, value)]),
            _ => self.add(64, &[(8, 0x303), (24, 1), (40, key), (48, key), (56, value)]),
        };
        self.add(48, &[(OBJECT_TYPE, python.types.dict), (DICT_KEYS, keys)])
    }
}

/// One thread, `loader`, which is three calls deep in `job.py`.
fn build(layout: Layout) -> (Image, Interpreter) {
    let mut image = Image { bytes: vec![0; SIZE], used: 0, reads: 0, edits: Vec::new() };
    let class = image.add(896, &[(TYPE_FLAGS, 1 << 28), (TYPE_DICT_OFFSET, 16)]);
    let string = |image: &mut Image, text: &str| {
        image.with_data(
            layout.string_headers.0,
            &[(OBJECT_TYPE, class), (STRING_STATE, 0x64)],
            text.as_bytes(),
        )
    };
    let mut python = Interpreter {
        layout,
        state: image.add(80, &[]),
        runtime: image.add(80, &[(72, 16)]),
        tid_offset: 0,
        modules: 0,
        types: Types { code: 1, bytes: 2, dict: 3 },
        keys: Keys { threading: 4, active: 5, name: 6 },
        freed: &FREED,
    };
    let (at, mut frame) = (layout.frame, 0);
    if layout.minor >= 12 {
        frame = image.add(80, &[(at.state, 3)]);
    }
    // In each form, the second instruction is one line after the first line.
    let table: &[u8] = match layout.minor {
        9 => &[0, 1, 4, 1],
        10 => &[4, 1, 2, 0x80],
        _ => &[0xe9, 2, 0xf8],
    };
    for (first_line, name) in [(10, "main"), (20, "step"), (30, "load")] {
        let code = [
            (OBJECT_TYPE, python.types.code),
            (layout.code.first_line, first_line),
            (layout.code.file, string(&mut image, "job.py")),
            (layout.code.name, string(&mut image, name)),
            (
                layout.code.line_table,
                image.with_data(BYTES_DATA, &[(OBJECT_TYPE, python.types.bytes)], table),
            ),
        ];
        let code = image.add(layout.code.header, &code);
        let (instruction, state) = match layout.minor {
            9 => (2, 1),
            10 => (1, 0),
            _ => (code + layout.code.header + 2, 0),
        };
        let fields = [(at.caller, frame), (at.code, code), (at.instruction, instruction), (at.state, state)];
        frame = image.add(128, &fields);
    }
    let (at, pthread) = (layout.thread, image.add(8, &[(0, TID as usize)]));
    let frame = at.in_cframe.map_or(frame, |offset| image.add(16, &[(offset, frame)]));
    let fields = [(THREAD_INTERPRETER, python.state), (at.frame, frame), (at.pthread, pthread), (at.id, 1)];
    let thread = image.add(264, &fields);
    let head = if let FirstThread::At(offset) = layout.first_thread { offset } else { 16 };
    image.put(python.state + head, &thread.to_ne_bytes());

    let name = string(&mut image, "loader");
    let attributes = image.dict(&python, python.keys.name, name);
    let object = image.add(48, &[(0, attributes), (24 + OBJECT_TYPE, class), (40, attributes)]) + 24;
    let active = image.dict(&python, pthread, object);
    let globals = image.dict(&python, python.keys.active, active);
    let module = image.add(24, &[(MODULE_DICT, globals)]);
    python.modules = image.dict(&python, python.keys.threading, module);
    (image, python)
}

/// The first byte picks the version, and the rest are edits of any length. Gives the thread's name and its stack.
pub fn read_damaged(bytes: &[u8]) -> Option<String> {
    let (version, mut rest) = bytes.split_first()?;
    let (mut image, python) = build(Layout::ALL[usize::from(*version) % Layout::ALL.len()]);
    let mut when = 0;
    while let Some(([delay, low, high, length], after)) = rest.split_first_chunk() {
        let place = |low: u8, high: u8| usize::from(u16::from_le_bytes([low, high])) % image.used;
        let (written, after) = after.split_at(after.len().min(usize::from(*length).max(2)));
        when += usize::from(delay.saturating_sub(192));
        image.edits.push(match (length, written) {
            // Chance would hardly make a pointer that leads anywhere.
            (0, [to_low, to_high]) => {
                (when, place(*low, *high) & !7, (BASE + (place(*to_low, *to_high) & !7)).to_ne_bytes().into())
            }
            _ => (when, place(*low, *high), written.into()),
        });
        rest = after;
    }
    image.edits.reverse();

    let mut reader = Reader::new(image, python);
    let mut answer = None;
    for tid in reader.threads().into_iter().take(2).chain([TID, TID]) {
        let name = reader.thread_name(tid).unwrap_or_default();
        answer = reader.stack(tid).map(|frames| {
            assert!(frames.len() <= MAX_FRAMES);
            frames.iter().fold(name, |text, frame| {
                let (file, function) = (&frame.code.file, &frame.code.function);
                assert!(file.len().max(function.len()) <= 16 << 10);
                text + &format!(" {file}:{}:{function}", frame.line)
            })
        });
    }
    answer
}
