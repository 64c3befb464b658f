//! Holds a run's packed calls, so that the logs are parsed once however many questions are asked.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};

use super::call::Call;
use super::packed::PADDING_BYTES;

const BLOCK_BYTES: usize = 256 << 10;
/// What does not fit here goes to a temporary file that has no name.
const MEMORY_BYTES: u64 = 56 << 20;

#[derive(Debug)]
pub(super) enum Stored {
    InMemory(Box<[u8]>),
    InFile { offset: u64, length: usize },
}

#[derive(Debug, Default)]
pub(super) struct CallStore {
    /// Only hands out offsets, so no other memory depends on its order.
    bytes: AtomicU64,
    file: OnceLock<std::io::Result<File>>,
}

impl CallStore {
    pub fn put(&self, bytes: &[u8]) -> Result<Stored> {
        let before = self.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        let Some(offset) = before.checked_sub(MEMORY_BYTES) else {
            return Ok(Stored::InMemory(bytes.into()));
        };
        self.file().and_then(|file| Ok(file.write_all_at(bytes, offset)?)).with_context(|| {
            format!(
                "logs this large need a temporary file of a fifth of their size in {}; \
                 set TMPDIR to a folder with room, or narrow them with --steps or --ranks",
                std::env::temp_dir().display()
            )
        })?;
        Ok(Stored::InFile { offset, length: bytes.len() })
    }

    pub fn get<'a>(&self, stored: &'a Stored) -> Result<Cow<'a, [u8]>> {
        match stored {
            Stored::InMemory(bytes) => Ok(Cow::Borrowed(bytes)),
            Stored::InFile { offset, length } => {
                let mut bytes = vec![0; *length];
                self.file()?.read_exact_at(&mut bytes, *offset).context("cannot read a temporary file")?;
                Ok(Cow::Owned(bytes))
            }
        }
    }

    fn file(&self) -> Result<&File> {
        self.file.get_or_init(tempfile::tempfile).as_ref().map_err(|error| anyhow::anyhow!("{error}"))
    }
}

/// Some thousands of consecutive calls of one process.
#[derive(Debug)]
pub(super) struct Block {
    pub stored: Stored,
    /// The least and the greatest step in it.
    pub steps: Option<(i64, i64)>,
}

#[derive(Default)]
pub(super) struct BlockWriter {
    blocks: Vec<Block>,
    /// The first `length` bytes are calls, and the rest is room for the next.
    packed: Vec<u8>,
    length: usize,
    steps: Option<(i64, i64)>,
}

impl BlockWriter {
    /// `events` is the number of events that the call's process has shown so far.
    #[inline]
    pub fn push(&mut self, call: &Call, events: usize, store: &CallStore) -> Result<()> {
        if let Some(step) = call.step {
            let (first, last) = self.steps.unwrap_or((step, step));
            self.steps = Some((first.min(step), last.max(step)));
        }
        if self.packed.len() < self.length + Call::MOST_PACKED_BYTES {
            self.packed.resize(self.length + Call::MOST_PACKED_BYTES, 0);
        }
        self.length += call.pack(events, &mut self.packed[self.length..]);
        if self.length >= BLOCK_BYTES { self.end_block(store) } else { Ok(()) }
    }

    pub fn end_block_unless_small(&mut self, store: &CallStore) -> Result<()> {
        if self.length > BLOCK_BYTES / 64 { self.end_block(store) } else { Ok(()) }
    }

    pub fn finish(mut self, store: &CallStore) -> Result<Vec<Block>> {
        self.end_block(store).map(|()| self.blocks)
    }

    fn end_block(&mut self, store: &CallStore) -> Result<()> {
        if self.length > 0 {
            let stored = store.put(&self.packed[..self.length + PADDING_BYTES])?;
            self.blocks.push(Block { stored, steps: self.steps.take() });
            self.length = 0;
        }
        Ok(())
    }
}

/// Gives the calls of some blocks, one at a time.
pub(super) struct BlockReader<'a, I> {
    store: &'a CallStore,
    blocks: I,
    bytes: Cow<'a, [u8]>,
    at: usize,
}

impl<'a, I: Iterator<Item = &'a Block>> BlockReader<'a, I> {
    pub fn new(store: &'a CallStore, blocks: I) -> Self {
        Self { store, blocks, bytes: Cow::Borrowed(&[]), at: 0 }
    }

    /// Overwrites `call` with the next one, and tells whether there was one.
    #[inline]
    pub fn read_into(&mut self, call: &mut Call) -> Result<bool> {
        if self.at + PADDING_BYTES >= self.bytes.len() {
            let Some(block) = self.blocks.next() else { return Ok(false) };
            (self.bytes, self.at) = (self.store.get(&block.stored)?, 0);
        }
        self.at = Call::unpack(&self.bytes, self.at, call);
        Ok(true)
    }
}

impl<'a, I: Iterator<Item = &'a Block>> Iterator for BlockReader<'a, I> {
    type Item = Result<Call>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut call = Call::default();
        self.read_into(&mut call).map(|found| found.then_some(call)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_does_not_fit_in_memory_comes_back_from_the_file() {
        let store = CallStore { bytes: AtomicU64::new(MEMORY_BYTES - 2), ..CallStore::default() };
        let blocks: [&[u8]; 3] = [b"first", b"second", b"third"];
        let stored = blocks.map(|bytes| store.put(bytes).unwrap());
        assert!(matches!(stored, [Stored::InMemory(_), Stored::InFile { .. }, Stored::InFile { .. }]));
        assert_eq!(stored.each_ref().map(|stored| store.get(stored).unwrap()), blocks);
    }
}
