//! The one way to the interpreter's memory.

use monitor_core::sys::own_memory::OwnMemory;

pub trait Memory {
    /// Copies ranges, each an address and a length, one after the other into `buffer`, which has room for them. It
    /// may stop early, as at a bad address, and returns the bytes copied.
    fn gather(&mut self, ranges: &[(usize, usize)], buffer: &mut [u8]) -> usize;

    fn bytes(&mut self, base: usize, offset: usize, length: usize) -> Option<Vec<u8>> {
        let mut copy = vec![0; length];
        (self.gather(&[(base.checked_add(offset)?, length)], &mut copy) == length).then_some(copy)
    }

    fn array<const LENGTH: usize>(&mut self, base: usize, offset: usize) -> Option<[u8; LENGTH]> {
        let mut copy = [0; LENGTH];
        (self.gather(&[(base.checked_add(offset)?, LENGTH)], &mut copy) == LENGTH).then_some(copy)
    }

    fn word(&mut self, base: usize, offset: usize) -> Option<usize> {
        self.array(base, offset).map(usize::from_ne_bytes)
    }
}

impl Memory for OwnMemory {
    fn gather(&mut self, ranges: &[(usize, usize)], buffer: &mut [u8]) -> usize {
        OwnMemory::gather(self, ranges, buffer)
    }
}

/// A field of a copied structure.
pub(crate) fn word_at(copy: &[u8], offset: usize) -> Option<usize> {
    Some(usize::from_ne_bytes(*copy.get(offset..)?.first_chunk()?))
}

pub(crate) fn int_at(copy: &[u8], offset: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*copy.get(offset..)?.first_chunk()?))
}
