//! The three forms of a code object's line table.

/// For each run of instructions, the offset in bytes at which it ends, and its line or 0.
#[derive(Default)]
pub struct Lines(Vec<(u32, u32)>);

impl Lines {
    /// A table that is cut short gives the runs before the cut.
    pub fn decode(minor: u8, first_line: i32, table: &[u8]) -> Self {
        let (mut lines, mut line) = (Self::default(), first_line);
        let pairs = table.chunks_exact(2).map(|pair| (u32::from(pair[0]), i32::from(pair[1] as i8)));
        match minor {
            ..=9 => {
                for (bytes, change) in pairs {
                    lines.add(bytes, line);
                    line = line.wrapping_add(change);
                }
                // The last line's length is not given.
                lines.add(u32::MAX, line);
            }
            10 => {
                for (bytes, change) in pairs {
                    let has_line = change != -128;
                    line = line.wrapping_add(if has_line { change } else { 0 });
                    lines.add(bytes, if has_line { line } else { 0 });
                }
            }
            _ => {
                // Only an entry's first byte has the top bit. What follows the change of line is about columns.
                for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
                    let form = entry[0] >> 3 & 15;
                    line = line.wrapping_add(match form {
                        10..=12 => i32::from(form - 10),
                        13 | 14 => signed_varint(&entry[1..]),
                        _ => 0,
                    });
                    lines.add(2 * (u32::from(entry[0] & 7) + 1), if form == 15 { 0 } else { line });
                }
            }
        }
        lines.0.shrink_to_fit();
        lines
    }

    /// `None` past the last instruction.
    pub fn at(&self, offset: u32) -> Option<u32> {
        self.0.get(self.0.partition_point(|(end, _)| *end <= offset)).map(|(_, line)| *line)
    }

    pub fn bytes_held(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn add(&mut self, bytes: u32, line: i32) {
        let (start, line) = (self.0.last().map_or(0, |(end, _)| *end), line.max(0) as u32);
        self.0.pop_if(|(_, last)| *last == line);
        self.0.push((start.saturating_add(bytes), line));
    }
}

/// Six bits in each byte, the lowest first, and the sign in the lowest of all.
fn signed_varint(bytes: &[u8]) -> i32 {
    let length = bytes.iter().position(|byte| byte & 64 == 0).map_or(0, |last| last + 1);
    let value = bytes[..length].iter().rfold(0u32, |value, byte| value << 6 | u32::from(byte & 63));
    if value & 1 == 1 { -((value >> 1) as i32) } else { (value >> 1) as i32 }
}
