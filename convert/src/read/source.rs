//! A file as a stream of UTF-8, whatever its compression and encoding, and what it is if it is no log.

use std::fs::File;
use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// A file with a longer line is refused. funcmon's longest record is under 1 MiB.
pub const MAX_LINE_BYTES: usize = 16 << 20;
/// Gzip that grows by more than this, past its first [`FREE_EXPANSION_BYTES`], is refused. Logs grow 5 to 30 times.
pub const MAX_EXPANSION: u64 = 400;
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
            let decoder = MultiGzDecoder::new(Counted { inner: source.reader, bytes: 0 });
            source = Self::peek(Box::new(Gzip { decoder, bytes: 0, failure: None }), false)?;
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

/// The same for a file in which no log line was found.
pub fn other_kind(head: &[u8]) -> &'static str {
    let text = String::from_utf8_lossy(head);
    let text = text.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']);
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let json = text.starts_with('{')
        || text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with('{'));
    match () {
        () if json && has(&["\"schemaVersion\"", "\"deviceProperties\""]) => {
            "a torch.profiler trace; give this profile with --with, beside the logs"
        }
        () if json && has(&["\"traceEvents\"", "\"ph\""]) => {
            "a trace already; open it in Perfetto or MindStudio Insight, or if it is a profile, give it with --with"
        }
        () if json => "JSON; give the function_monitor_*.log files, and a profile or trace with --with",
        () if has(&["# tracer:", "sched_switch:", "sched_wakeup:"]) || text.starts_with("cpus=") => {
            "an ftrace recording; give this profile with --with, beside the logs"
        }
        () if has(&["\0", "\u{fffd}"]) => {
            "binary data; give the function_monitor_*.log files or their folder"
        }
        () => "text with no record in it; give the function_monitor_*.log files or their folder",
    }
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

struct Gzip {
    decoder: MultiGzDecoder<Counted>,
    bytes: u64,
    failure: Option<String>,
}

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.bytes > FREE_EXPANSION_BYTES + MAX_EXPANSION * self.decoder.get_ref().bytes {
            return Err(io::Error::other(format!(
                "it expands more than {MAX_EXPANSION} times, which is the limit; if it is a log, unpack it first"
            )));
        }
        if self.failure.is_none() {
            match self.decoder.read(buffer) {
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
