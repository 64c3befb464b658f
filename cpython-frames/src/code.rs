//! Code objects: their names and lines, read once and kept until they are freed.

use std::sync::Arc;

use foldhash::HashMap;
use monitor_core::stacks::{Code, SourceFrame};

use crate::chain::{Kind, Link};
use crate::interpreter::Interpreter;
use crate::layout::{BYTES_DATA, OBJECT_LENGTH, OBJECT_TYPE};
use crate::lines::Lines;
use crate::memory::{Memory, int_at, word_at};
use crate::strings;

/// Enough for some 10,000 functions. Past it the cache starts afresh.
const MAX_CACHE_BYTES: usize = 4 << 20;
/// What an entry takes besides its names and lines, roughly.
const ENTRY_BYTES: usize = 256;
/// Enough for a function of some 20,000 lines. A longer one is named with no line.
const MAX_TABLE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct CodeCache {
    entries: HashMap<usize, CodeObject>,
    bytes: usize,
}

struct CodeObject {
    names: Arc<Code>,
    lines: Option<Lines>,
    first_line: u32,
    /// The offset below which a frame is still being made, and Python does not show it.
    complete_from: i32,
    /// A moment before it was read, by the clock of [`crate::FreedCode`].
    read_at: u64,
}

impl CodeCache {
    /// Adds the frames that Python would show for `links`, which were copied after the moment `began`.
    pub fn resolve<'a>(
        &mut self,
        memory: &mut impl Memory,
        python: &Interpreter,
        links: impl Iterator<Item = &'a Link>,
        began: u64,
        frames: &mut Vec<SourceFrame>,
    ) -> Option<()> {
        for link in links.filter(|link| link.kind != Kind::Shim) {
            let code = match self.entries.get(&link.code) {
                Some(code) if !python.freed.since(code.read_at, link.code) => code,
                _ => self.insert(link.code, CodeObject::read(memory, python, link.code, began)?),
            };
            if python.freed.since(began, link.code) {
                return None;
            }
            if link.kind == Kind::Generator || link.offset >= code.complete_from {
                frames.push(SourceFrame { code: Arc::clone(&code.names), line: code.line_at(link.offset)? });
            }
        }
        Some(())
    }

    fn insert(&mut self, address: usize, code: CodeObject) -> &CodeObject {
        self.bytes -= self.entries.remove(&address).map_or(0, |stale| stale.bytes_held());
        if self.bytes + code.bytes_held() > MAX_CACHE_BYTES {
            *self = Self::default();
        }
        self.bytes += code.bytes_held();
        self.entries.entry(address).or_insert(code)
    }
}

impl CodeObject {
    fn read(memory: &mut impl Memory, python: &Interpreter, address: usize, read_at: u64) -> Option<Self> {
        let (layout, at) = (&python.layout, &python.layout.code);
        let header = memory.bytes(address, 0, at.header)?;
        if word_at(&header, OBJECT_TYPE)? != python.types.code {
            return None;
        }
        let file = strings::read(memory, layout, word_at(&header, at.file)?)?;
        let function = strings::read(memory, layout, word_at(&header, at.name)?)?;
        let (table, first_line) = (word_at(&header, at.line_table)?, int_at(&header, at.first_line)?);
        let table_header: [u8; BYTES_DATA] = memory.array(table, 0)?;
        if word_at(&table_header, OBJECT_TYPE)? != python.types.bytes {
            return None;
        }
        // Tools that rewrite bytecode may leave the table empty.
        let lines = match word_at(&table_header, OBJECT_LENGTH)? {
            0 if layout.minor > 9 => None,
            MAX_TABLE_BYTES.. => None,
            length => {
                Some(Lines::decode(layout.minor, first_line, &memory.bytes(table, BYTES_DATA, length)?))
            }
        };
        let complete_from = match at.first_traceable {
            Some(offset) => int_at(&header, offset)?.checked_mul(2)?,
            None => i32::MIN,
        };
        let names = Arc::new(Code { file, function });
        Some(Self { names, lines, first_line: first_line.max(0) as u32, complete_from, read_at })
    }

    /// `None` if this code has no such instruction.
    fn line_at(&self, offset: i32) -> Option<u32> {
        let Ok(offset) = u32::try_from(offset) else { return Some(self.first_line) };
        self.lines.as_ref().map_or(Some(0), |lines| lines.at(offset))
    }

    fn bytes_held(&self) -> usize {
        let lines = self.lines.as_ref().map_or(0, Lines::bytes_held);
        ENTRY_BYTES + self.names.file.len() + self.names.function.len() + lines
    }
}
