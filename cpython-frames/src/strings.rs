//! Python's strings.

use std::fmt::Write;

use log_format::record::{MAX_TEXT_BYTES, limited};

use crate::layout::{Layout, OBJECT_LENGTH, OBJECT_TYPE, STRING_STATE, TYPE_FLAGS};
use crate::memory::{Memory, word_at};

const IS_A_STRING_TYPE: usize = 1 << 28;
const COMPACT: u8 = 1 << 5;
const ASCII: u8 = 1 << 6;

/// The text, as a record would have it: cut if it is too long, and with a lone surrogate as its `\udXXX` escape.
pub fn read(memory: &mut impl Memory, layout: &Layout, string: usize) -> Option<String> {
    let header: [u8; STRING_STATE + 1] = memory.array(string, 0)?;
    if memory.word(word_at(&header, OBJECT_TYPE)?, TYPE_FLAGS)? & IS_A_STRING_TYPE == 0 {
        return None;
    }
    let (state, (ascii_header, other_header)) = (header[STRING_STATE], layout.string_headers);
    let width = Some(usize::from(state >> 2 & 7)).filter(|width| matches!(width, 1 | 2 | 4))?;
    let (base, offset) = match (state & COMPACT != 0, state & ASCII != 0) {
        (true, true) => (string, ascii_header),
        (true, false) => (string, other_header),
        // An instance of a subclass.
        (false, _) => (memory.word(string, other_header)?, 0),
    };
    let length = word_at(&header, OBJECT_LENGTH)?.min(MAX_TEXT_BYTES + 1);
    let mut text = String::with_capacity(length);
    for unit in memory.bytes(base, offset, length * width)?.chunks_exact(width) {
        match unit.iter().rfold(0, |point, byte| point << 8 | u32::from(*byte)) {
            surrogate @ 0xd800..0xe000 => write!(text, "\\u{surrogate:04x}").ok()?,
            point => text.push(char::from_u32(point)?),
        }
    }
    Some(limited(&text).into())
}
