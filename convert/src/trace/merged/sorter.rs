//! Sorts any number of events in bounded memory, through a temporary file that has no name.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

const MEMORY_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 64 << 10;

/// Events with equal keys keep their order.
pub type SortKey = [u64; 3];

pub struct Sorter {
    memory_bytes: usize,
    entries: Vec<(SortKey, Range<usize>)>,
    text: Vec<u8>,
    file: Option<File>,
    /// The sorted stretches of the file.
    runs: Vec<Range<u64>>,
}

impl Default for Sorter {
    fn default() -> Self {
        Self {
            memory_bytes: MEMORY_BYTES,
            entries: Vec::new(),
            text: Vec::new(),
            file: None,
            runs: Vec::new(),
        }
    }
}

impl Sorter {
    /// `write` appends the event's text.
    pub fn push(&mut self, key: SortKey, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let start = self.text.len();
        write(&mut self.text);
        self.entries.push((key, start..self.text.len()));
        let full = self.text.len() + size_of_val(&self.entries[..]) >= self.memory_bytes;
        if full { self.spill() } else { Ok(()) }
    }

    pub fn drain(mut self, mut visit: impl FnMut(SortKey, &[u8]) -> io::Result<()>) -> io::Result<()> {
        if self.runs.is_empty() {
            self.sort();
            return self.entries.iter().try_for_each(|(key, text)| visit(*key, &self.text[text.clone()]));
        }
        self.spill()?;
        let Self { file: Some(file), runs, .. } = &self else { return Ok(()) };
        let mut readers: Vec<_> = runs
            .iter()
            .map(|run| BufReader::with_capacity(READ_BYTES, RunReader { file, left: run.clone() }))
            .collect();
        let mut heads = BinaryHeap::new();
        for (run, reader) in readers.iter_mut().enumerate() {
            heads.extend(head(reader)?.map(|(key, length)| Reverse((key, run, length))));
        }
        let mut text = Vec::new();
        while let Some(Reverse((key, run, length))) = heads.pop() {
            text.resize(length, 0);
            readers[run].read_exact(&mut text)?;
            visit(key, &text)?;
            heads.extend(head(&mut readers[run])?.map(|(key, length)| Reverse((key, run, length))));
        }
        Ok(())
    }

    fn sort(&mut self) {
        self.entries.sort_unstable_by_key(|(key, text)| (*key, text.start));
    }

    fn spill(&mut self) -> io::Result<()> {
        self.sort();
        self.write_run().map_err(|error| {
            let folder = std::env::temp_dir();
            let need = "a profile this large needs a temporary file of about its size";
            io::Error::other(format!(
                "{need} in {} ({error}); set TMPDIR to a folder with room",
                folder.display()
            ))
        })?;
        self.entries.clear();
        self.text.clear();
        Ok(())
    }

    fn write_run(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        let mut out = BufWriter::with_capacity(READ_BYTES, self.file.insert(file));
        for ([a, b, c], text) in &self.entries {
            out.write_all([*a, *b, *c, text.len() as u64].map(u64::to_ne_bytes).as_flattened())?;
            out.write_all(&self.text[text.clone()])?;
        }
        self.runs.push(self.runs.last().map_or(0, |run| run.end)..out.stream_position()?);
        Ok(())
    }
}

/// The next event's key and length.
fn head(reader: &mut impl Read) -> io::Result<Option<(SortKey, usize)>> {
    let mut words = [[0; 8]; 4];
    match reader.read_exact(words.as_flattened_mut()) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        result => {
            let [a, b, c, length] = words.map(u64::from_ne_bytes);
            result.map(|()| Some(([a, b, c], length as usize)))
        }
    }
}

struct RunReader<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl Read for RunReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (buffer.len() as u64).min(self.left.end - self.left.start) as usize;
        self.file
            .read_at(&mut buffer[..most], self.left.start)
            .inspect(|length| self.left.start += *length as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_the_same_in_memory_and_through_the_file() {
        let events: Vec<_> =
            (0..5000u64).map(|n| ([n % 3, n * 7919 % 101, 0], n.to_string().into_bytes())).collect();
        let mut expected = events.clone();
        expected.sort_by_key(|(key, _)| *key);
        for memory_bytes in [1000, MEMORY_BYTES] {
            let (mut sorter, mut sorted) = (Sorter { memory_bytes, ..Sorter::default() }, Vec::new());
            events.iter().for_each(|(key, text)| sorter.push(*key, |out| out.extend(text)).unwrap());
            let keep = |key, text: &[u8]| {
                sorted.push((key, text.to_vec()));
                Ok(())
            };
            sorter.drain(keep).unwrap();
            assert_eq!(sorted, expected);
        }
    }
}
