//! As much of dictionaries and attributes as it takes to find a thread's name.

use crate::interpreter::Interpreter;
use crate::layout::{DICT_KEYS, DICT_VALUES, OBJECT_TYPE, TYPE_BASIC_SIZE, TYPE_DICT_OFFSET};
use crate::memory::{Memory, word_at};

const MAX_ENTRIES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Key {
    /// An interned string, by its address.
    Interned(usize),
    /// Below 2^61, so that it is its own hash.
    Integer(usize),
}

pub fn item(memory: &mut impl Memory, python: &Interpreter, dict: usize, key: Key) -> Option<usize> {
    let header: [u8; DICT_VALUES + 8] = memory.array(dict, 0)?;
    if word_at(&header, OBJECT_TYPE)? != python.types.dict {
        return None;
    }
    find(memory, python, word_at(&header, DICT_KEYS)?, word_at(&header, DICT_VALUES)?, key)
}

/// An attribute in the instance's own dictionary. From 3.11 that is often not made, and there are only its values.
pub fn attribute(
    memory: &mut impl Memory,
    python: &Interpreter,
    object: usize,
    name: usize,
) -> Option<usize> {
    let (class, key, minor) = (memory.word(object, OBJECT_TYPE)?, Key::Interned(name), python.layout.minor);
    let dict = match minor {
        ..=10 => memory.word(class, TYPE_DICT_OFFSET).and_then(|offset| memory.word(object, offset))?,
        _ => memory.word(object.checked_sub(24)?, 0)?,
    };
    let values = match minor {
        11 if dict == 0 => memory.word(object.checked_sub(32)?, 0)?,
        12 if dict & 1 == 1 => dict.checked_add(1)?,
        13.. if dict == 0 => object.checked_add(memory.word(class, TYPE_BASIC_SIZE)?)?,
        _ => return item(memory, python, dict, key),
    };
    let keys = memory.word(class, python.layout.shared_keys)?;
    find(memory, python, keys, values, key)
}

/// `values` is 0 if they lie beside their keys.
fn find(
    memory: &mut impl Memory,
    python: &Interpreter,
    keys: usize,
    values: usize,
    key: Key,
) -> Option<usize> {
    let header: [u8; 40] = memory.array(keys, 0)?;
    // The entries follow a hash table, which is of no use here: they are few enough to go through.
    let (start, count, has_hashes) = if python.layout.minor <= 10 {
        let slots = word_at(&header, 8).filter(|slots| *slots <= 2 * MAX_ENTRIES)?;
        let width = if slots <= 0xff {
            1
        } else if slots <= 0xffff {
            2
        } else {
            4
        };
        (40 + slots * width, word_at(&header, 32)?, true)
    } else {
        (32 + 1usize.checked_shl(header[9].into())?, word_at(&header, 24)?, header[10] == 0)
    };
    let size = if has_hashes { 24 } else { 16 };
    let entries = memory.bytes(keys, start, count.min(MAX_ENTRIES) * size)?;
    let (index, entry) = entries.chunks_exact(size).enumerate().find(|(_, entry)| match key {
        Key::Interned(string) => word_at(entry, size - 16) == Some(string),
        // A deleted entry has no key.
        Key::Integer(hash) => has_hashes && word_at(entry, 0) == Some(hash) && word_at(entry, 8) != Some(0),
    })?;
    let value = match values {
        0 => word_at(entry, size - 8),
        _ => memory.word(values, python.layout.first_value + 8 * index),
    };
    value.filter(|value| *value != 0)
}
