//! The copies that one walk along a thread's frames is served from. A system call for each frame would cost too much.

use crate::layout::Layout;
use crate::memory::Memory;

/// No machine has smaller pages, so a block of this size can be read whole or not at all.
const BLOCK: usize = 4096;
/// Copying this much more costs no more than a range of its own.
const MAX_GAP: usize = 1024;

#[derive(Clone, Copy)]
struct Span {
    address: usize,
    length: usize,
    /// Where it lies in the bytes.
    start: usize,
}

#[derive(Default)]
pub struct Snapshot {
    /// In order of address. A later span may overlap an earlier one.
    spans: Vec<Span>,
    ranges: Vec<(usize, usize)>,
    /// It only grows, which spares filling it with zeros for each walk.
    bytes: Vec<u8>,
    used: usize,
}

impl Snapshot {
    /// Forgets all copies, and copies the places where frames are expected, in one call.
    pub fn renew(
        &mut self,
        memory: &mut impl Memory,
        layout: &Layout,
        expected: impl Iterator<Item = usize>,
    ) {
        self.ranges.clear();
        self.ranges.extend(expected.map(|address| (address, frame_bytes(layout))));
        self.ranges.sort_unstable();
        self.ranges.dedup_by(|(address, length), (first, total)| {
            let is_near = *address - *first <= *total + MAX_GAP;
            if is_near {
                *total = *address - *first + *length;
            }
            is_near
        });
        self.spans.clear();
        self.used = 0;
        if self.ranges.is_empty() {
            return;
        }
        let wanted = self.ranges.iter().map(|(_, length)| length).sum();
        let copied = memory.gather(&self.ranges, room(&mut self.bytes, 0, wanted));
        for &(address, length) in &self.ranges {
            if self.used + length > copied {
                break;
            }
            self.spans.push(Span { address, length, start: self.used });
            self.used += length;
        }
    }

    pub fn frame(&mut self, memory: &mut impl Memory, layout: &Layout, address: usize) -> Option<&[u8]> {
        let end = address.checked_add(frame_bytes(layout))?;
        let before = &self.spans[..self.spans.partition_point(|span| span.address <= address)];
        let span = match before.iter().rev().take(4).find(|span| end - span.address <= span.length) {
            Some(span) => *span,
            None if layout.has_frame_objects() => self.copy(memory, address, end)?,
            None => {
                self.copy(memory, address / BLOCK * BLOCK, end.max((address | (BLOCK - 1)).checked_add(1)?))?
            }
        };
        self.bytes.get(span.start + (address - span.address)..)?.get(..end - address)
    }

    fn copy(&mut self, memory: &mut impl Memory, address: usize, end: usize) -> Option<Span> {
        const MAX_BYTES: usize = 256 << 10;
        if self.used > MAX_BYTES {
            self.spans.clear();
            self.used = 0;
        }
        let span = Span { address, length: end - address, start: self.used };
        if memory.gather(&[(address, span.length)], room(&mut self.bytes, span.start, span.length))
            < span.length
        {
            return None;
        }
        self.used += span.length;
        self.spans.insert(self.spans.partition_point(|other| other.address <= address), span);
        Some(span)
    }
}

fn frame_bytes(layout: &Layout) -> usize {
    layout.frame.state + 1
}

fn room(bytes: &mut Vec<u8>, start: usize, length: usize) -> &mut [u8] {
    bytes.resize(bytes.len().max(start + length), 0);
    &mut bytes[start..start + length]
}
