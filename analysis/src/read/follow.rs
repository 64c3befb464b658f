//! Reads a plain file as it grows.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use log_format::MAX_LINE_BYTES;
use log_format::meta::Meta;
use log_format::parse::{Line, parse_lines};

use super::Record;
use super::chunk::text_of;

const BLOCK_BYTES: u64 = 256 << 10;

pub enum Update<'a> {
    Record(&'a Record<'a>),
    Meta(Meta),
}

/// A place in one file. It holds no descriptor; keep one for each inode, which a rotated part takes with it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Follower {
    /// The start of the first line that has not been read. Starting inside a line loses only that line.
    pub offset: u64,
}

impl Follower {
    /// Visits the whole lines that have come since the last call. Damaged ones are passed over.
    pub fn read(&mut self, mut file: &File, mut visit: impl FnMut(Update<'_>)) -> io::Result<()> {
        let length = file.metadata()?.len();
        if length < self.offset {
            self.offset = 0;
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut rest = file.take(length - self.offset);
        let mut buffer = Vec::new();
        while rest.by_ref().take(BLOCK_BYTES).read_to_end(&mut buffer)? > 0 {
            let overlong = if buffer.len() > MAX_LINE_BYTES { buffer.len() } else { 0 };
            let whole = memchr::memrchr(b'\n', &buffer).map_or(overlong, |end| end + 1);
            parse_lines(&text_of(&buffer[..whole]), |_, line| match line {
                Line::Record(record) => visit(Update::Record(record)),
                Line::Meta(json) => Meta::parse(json).into_iter().for_each(|meta| visit(Update::Meta(meta))),
                Line::Message(_) | Line::Damaged(_) => {}
            });
            buffer.drain(..whole);
            self.offset += whole as u64;
        }
        Ok(())
    }
}
