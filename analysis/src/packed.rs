//! Numbers in as few whole bytes as they need.
//!
//! Lengths stand before a group of values and not before each, so that no value waits for the one before to be read.

/// Each value is moved as eight bytes, whatever its length, so this many must follow the last one.
pub const PADDING_BYTES: usize = 8;

/// Fills a slice from the front.
pub struct Packer<'a> {
    bytes: &'a mut [u8],
    pub length: usize,
}

impl<'a> Packer<'a> {
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self { bytes, length: 0 }
    }

    /// A byte for each one's length, then the values.
    #[inline(always)]
    pub fn put_all<const N: usize>(&mut self, values: [u64; N]) {
        values.iter().for_each(|value| self.put(length_of(*value) as u64, 1));
        values.iter().for_each(|value| self.put(*value, length_of(*value)));
    }

    /// Two bytes with a bit for each value, one for the length of the longest, then those that are present.
    #[inline(always)]
    pub fn put_present(&mut self, values: impl Iterator<Item = Option<u64>> + Clone) {
        let (present, all_bits) =
            values.clone().enumerate().fold((0, 0), |(present, bits), (position, value)| {
                (present | u64::from(value.is_some()) << position, bits | value.unwrap_or(0))
            });
        let length = length_of(all_bits);
        self.put(present | (length as u64) << 16, 3);
        values.flatten().for_each(|value| self.put(value, length));
    }

    #[inline(always)]
    pub fn put(&mut self, value: u64, length: usize) {
        self.bytes[self.length..self.length + 8].copy_from_slice(&value.to_le_bytes());
        self.length += length;
    }
}

/// Takes from the front of a slice what a [`Packer`] wrote.
pub struct Unpacker<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
}

impl Unpacker<'_> {
    #[inline(always)]
    pub fn take_all<const N: usize>(&mut self) -> [u64; N] {
        let mut values = [0; N];
        values.iter_mut().for_each(|length| *length = self.take(1));
        values.iter_mut().for_each(|value| *value = self.take(*value as usize));
        values
    }

    #[inline(always)]
    pub fn take_present(&mut self, mut each: impl FnMut(usize, u64)) {
        let (mut present, length) = (self.take(2), self.take(1) as usize);
        while present != 0 {
            each(present.trailing_zeros() as usize, self.take(length));
            present &= present - 1;
        }
    }

    #[inline(always)]
    pub fn take(&mut self, length: usize) -> u64 {
        let mut bytes = [0; 8];
        bytes.copy_from_slice(&self.bytes[self.at..self.at + 8]);
        self.at += length;
        u64::from_le_bytes(bytes) & u64::MAX >> (64 - 8 * length)
    }
}

#[inline(always)]
fn length_of(value: u64) -> usize {
    (value | 1).ilog2() as usize / 8 + 1
}
