//! The stretch of a text profile that is in memory.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use crate::read::source::{Source, is_damage};

/// A profile with a longer event or line is refused. One with a deep call stack takes about 50 kB.
pub const MAX_EVENT_BYTES: usize = 16 << 20;
const STEP_BYTES: usize = 256 << 10;

/// Is told how many more bytes of a file have been read.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);

pub struct Window<'a> {
    reader: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    taken: usize,
    /// The offset of the buffer's start in the text.
    passed: u64,
    /// It ended in gzip that is cut short or damaged.
    pub damaged: bool,
}

impl<'a> Window<'a> {
    pub fn new(reader: impl Read + 'a) -> Self {
        Self { reader: Box::new(reader), buffer: Vec::new(), taken: 0, passed: 0, damaged: false }
    }

    /// Unpacks and decodes the file as the log reader does.
    pub fn open(path: &Path, progress: Progress<'a>) -> io::Result<Self> {
        let file = File::open(path)?;
        let reader = Source::new(file.try_clone()?)?.reader;
        Ok(Self::new(ProgressReader { reader, file, position: 0, progress }))
    }

    pub fn rest(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    pub fn offset(&self) -> u64 {
        self.passed + self.taken as u64
    }

    pub fn take(&mut self, length: usize) -> &[u8] {
        let start = self.taken;
        self.taken = self.buffer.len().min(start.saturating_add(length));
        &self.buffer[start..self.taken]
    }

    /// Tells whether there was more. The rest doubles, so that scanning a long value again and again stays linear.
    pub fn extend(&mut self) -> io::Result<bool> {
        self.passed += self.taken as u64;
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let before = self.buffer.len();
        match self.reader.by_ref().take(before.max(STEP_BYTES) as u64).read_to_end(&mut self.buffer) {
            Err(error) if is_damage(&error) => self.damaged = true,
            result => _ = result?,
        }
        Ok(self.buffer.len() > before)
    }
}

struct ProgressReader<'a> {
    reader: Box<dyn Read>,
    /// It shares its position with the one that `reader` unpacks.
    file: File,
    position: u64,
    progress: Progress<'a>,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        let position = self.file.stream_position()?;
        (self.progress)(position.saturating_sub(std::mem::replace(&mut self.position, position)));
        Ok(length)
    }
}
