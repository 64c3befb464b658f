//! A file as a stream of UTF-8, whatever its compression and encoding, and what it is if it is no log.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::GzDecoder;

/// Gzip that grows by more than this, past its first [`FREE_EXPANSION_BYTES`], is refused. Logs grow 5 to 30 times.
const MAX_EXPANSION: u64 = 400;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;
/// Enough to see a tar file's mark.
const HEAD_BYTES: u64 = 512;

pub struct Source {
    pub reader: Box<dyn Read>,
    /// The stream is the file's own bytes.
    pub verbatim: bool,
    /// The first bytes of the stream.
    pub head: Vec<u8>,
}

impl Source {
    pub fn new(file: File) -> io::Result<Self> {
        let mut source = Self::peek(Box::new(file), true)?;
        if source.head.starts_with(b"\x1f\x8b") {
            source = Self::peek(Box::new(Gzip::new(source.reader)), false)?;
        }
        let unit: fn([u8; 2]) -> u16 = match source.head[..] {
            [0xff, 0xfe, ..] | [1..=127, 0, 1..=127, 0, 1..=127, 0, ..] => u16::from_le_bytes,
            [0xfe, 0xff, ..] | [0, 1..=127, 0, 1..=127, 0, 1..=127, ..] => u16::from_be_bytes,
            _ => return Ok(source),
        };
        Self::peek(
            Box::new(Utf16 { inner: source.reader, unit, held: Vec::new(), ready: Cursor::default() }),
            false,
        )
    }

    fn peek(mut reader: Box<dyn Read>, verbatim: bool) -> io::Result<Self> {
        let mut head = Vec::with_capacity(HEAD_BYTES as usize);
        match reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head) {
            // Damaged gzip fails again when the rest is read.
            Err(error) if verbatim || head.is_empty() => Err(error),
            _ => Ok(Self { reader: Box::new(Cursor::new(head.clone()).chain(reader)), verbatim, head }),
        }
    }
}

/// Whether an error means that gzip is cut short or damaged, so that what came before it is still good.
pub fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::UnexpectedEof
}

/// What a file is that cannot be a log, by its first bytes, and what to do with it.
pub fn binary_kind(head: &[u8]) -> Option<&'static str> {
    Some(match head {
        [b'P', b'K', 3, 4, ..] => "a zip archive; unpack it and give the folder",
        _ if head.get(257..262) == Some(b"ustar") => "a tar archive; unpack it and give the folder",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "an xz archive; unpack it first (only gzip is read as it is)",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "a zstd archive; unpack it first (only gzip is read as it is)",
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => {
            "a bzip2 archive; unpack it first (only gzip is read as it is)"
        }
        [b'7', b'z', 0xbc, 0xaf, ..] | [b'R', b'a', b'r', b'!', ..] => {
            "an archive; unpack it and give the folder"
        }
        _ if head.starts_with(b"SQLite format 3") => {
            "a profile's database; give it with --with, beside the logs"
        }
        [b'P', b'A', b'R', b'1', ..] => {
            "a Parquet file; query it with DuckDB, or give the logs that it came from"
        }
        _ => return None,
    })
}

/// The same for a file that does not start with a log's lines, if it is a trace or a profile.
pub fn trace_kind(head: &[u8]) -> Option<&'static str> {
    let text = String::from_utf8_lossy(head);
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if is_json(&text) && has(&["\"schemaVersion\"", "\"deviceProperties\""]) {
        Some("a torch.profiler trace; give this profile with --with, beside the logs")
    } else if is_json(&text) && has(&["\"traceEvents\"", "\"ph\""]) {
        Some(
            "a trace already; open it in Perfetto or MindStudio Insight, or if it is a profile, give it with --with",
        )
    } else if has(&["# tracer:", "sched_switch:", "sched_wakeup:"]) || text.starts_with("cpus=") {
        Some("an ftrace recording; give this profile with --with, beside the logs")
    } else {
        None
    }
}

/// The same for any other file in which no log's line was found.
pub fn other_kind(head: &[u8]) -> &'static str {
    if is_json(&String::from_utf8_lossy(head)) {
        "JSON; give the function_monitor_*.log files, and a trace or profile with --with"
    } else if head.iter().any(|byte| (..b'\x07').contains(byte)) {
        "binary data; give the function_monitor_*.log files or their folder"
    } else {
        "text with no record in it; give the function_monitor_*.log files or their folder"
    }
}

fn is_json(text: &str) -> bool {
    text.trim_start_matches(['\u{feff}', '[', ' ', '\t', '\r', '\n']).starts_with('{')
}

struct Counted {
    inner: Box<dyn Read>,
    bytes: u64,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|length| self.bytes += *length as u64)
    }
}

/// Any number of members, with or without the NULs that pad a block.
struct Gzip {
    /// `None` after the last member.
    member: Option<GzDecoder<BufReader<Counted>>>,
    bytes: u64,
    failure: Option<String>,
}

impl Gzip {
    fn new(inner: Box<dyn Read>) -> Self {
        let input = BufReader::with_capacity(32 << 10, Counted { inner, bytes: 0 });
        Self { member: Some(GzDecoder::new(input)), bytes: 0, failure: None }
    }

    fn inflate(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.member {
            let length = member.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            let input = member.get_mut();
            while input.fill_buf()?.first() == Some(&0) {
                input.consume(1);
            }
            let has_more = !input.buffer().is_empty();
            self.member =
                self.member.take().filter(|_| has_more).map(|done| GzDecoder::new(done.into_inner()));
        }
        Ok(0)
    }
}

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = |member: &GzDecoder<BufReader<Counted>>| {
            FREE_EXPANSION_BYTES + MAX_EXPANSION * member.get_ref().get_ref().bytes
        };
        if self.member.as_ref().is_some_and(|member| self.bytes > most(member)) {
            return Err(io::Error::other(format!(
                "it expands more than {MAX_EXPANSION} times, which is the limit; if it is a log, unpack it first"
            )));
        }
        if self.failure.is_none() {
            match self.inflate(buffer) {
                Err(error) if error.raw_os_error().is_none() => self.failure = Some(error.to_string()),
                result => return result.inspect(|length| self.bytes += *length as u64),
            }
        }
        let why = self.failure.as_deref().unwrap_or_default();
        Err(io::Error::new(io::ErrorKind::UnexpectedEof, format!("its gzip is cut short or damaged: {why}")))
    }
}

struct Utf16 {
    inner: Box<dyn Read>,
    unit: fn([u8; 2]) -> u16,
    /// Bytes that are not yet a whole character.
    held: Vec<u8>,
    ready: Cursor<Vec<u8>>,
}

impl Read for Utf16 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut block = [0; 16 << 10];
        loop {
            let length = self.ready.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            match self.inner.read(&mut block)? {
                0 => return Ok(0),
                length => self.held.extend_from_slice(&block[..length]),
            }
            let mut units: Vec<u16> = self.held.as_chunks().0.iter().copied().map(self.unit).collect();
            units.pop_if(|unit| (0xd800..0xdc00).contains(unit));
            self.held.drain(..units.len() * 2);
            self.ready = Cursor::new(String::from_utf16_lossy(&units).into_bytes());
        }
    }
}
