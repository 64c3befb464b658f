//! Follows a thread's chain of frames, and keeps those that last.
//!
//! A thread makes and drops frames faster than they can be copied, so one walk may join a caller to a function
//! that it does not call on that line. Several walks are compared, from the outermost frame inwards, and the stack
//! ends where they differ. The time of a call that is briefer than that goes to its caller's line.

use crate::MAX_FRAMES;
use crate::interpreter::Interpreter;
use crate::layout::Layout;
use crate::memory::{Memory, int_at, word_at};
use crate::snapshot::Snapshot;
use crate::threads::ThreadState;

/// How many walks must agree. A tight loop comes back to the same place so often that two may tear alike.
const AGREEING_WALKS: usize = 4;
const MAX_WALKS: usize = 16;
/// Each frame that Python shows may come with two that it does not.
const MAX_LINKS: usize = 3 * MAX_FRAMES;
/// Of a chain that was cut at that length, the innermost links that further walks look at.
const CHECKED_LINKS: usize = 256;
/// How many of the innermost trusted links may end a walk.
const ANCHORS: usize = 16;
const MAX_INSTRUCTION_BYTES: i32 = 1 << 26;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Call,
    /// Also a coroutine. Told apart from 3.11.
    Generator,
    /// Marks where C code entered the interpreter, from 3.12. It has no code.
    Shim,
}

/// A frame, before its code is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Link {
    address: usize,
    pub code: usize,
    /// Of the current instruction, in bytes. Negative before the first.
    pub offset: i32,
    pub kind: Kind,
}

impl Link {
    /// `None` if this is not a running frame.
    fn decode(layout: &Layout, address: usize, frame: &[u8]) -> Option<Self> {
        let at = &layout.frame;
        let kind = match (layout.minor, *frame.get(at.state)?) {
            // 3.10's second state is that of a frame in which an exception is being raised.
            (9, 1) | (10, 0 | 2) | (11.., 0) => Kind::Call,
            (11.., 1) => Kind::Generator,
            (12.., 3) | (14.., 4) => return Some(Self { address, code: 0, offset: 0, kind: Kind::Shim }),
            _ => return None,
        };
        // 3.14 has a tag in the lowest bit.
        let code = word_at(frame, at.code)? & !usize::from(layout.minor >= 14);
        let offset = match layout.minor {
            9 => int_at(frame, at.instruction)?,
            10 => int_at(frame, at.instruction)?.checked_mul(2)?,
            _ => {
                let start = code.checked_add(layout.code.header)?;
                (word_at(frame, at.instruction)?.wrapping_sub(start) as isize).try_into().ok()?
            }
        };
        let is_sane = code != 0 && code % 8 == 0 && (-2..MAX_INSTRUCTION_BYTES).contains(&offset);
        is_sane.then_some(Self { address, code, offset, kind })
    }
}

/// Chains are outermost first.
#[derive(Default)]
pub struct Walker {
    snapshot: Snapshot,
    other: Vec<Link>,
}

impl Walker {
    /// Fills `chain`. `earlier` is what this gave for the thread before, and so is known to be a possible stack.
    pub fn lasting_chain(
        &mut self,
        memory: &mut impl Memory,
        python: &Interpreter,
        thread: &ThreadState,
        earlier: &[Link],
        chain: &mut Vec<Link>,
    ) -> Option<()> {
        let (mut agreeing, mut trusted) = (0, 0_usize);
        for _ in 0..MAX_WALKS {
            let innermost = thread.innermost_frame(memory, python)?;
            let (expected, known) = match agreeing {
                0 => (earlier, &[][..]),
                _ => (&chain[trusted.saturating_sub(1)..], &chain[..trusted]),
            };
            self.snapshot.renew(memory, &python.layout, expected.iter().map(|link| link.address));
            if innermost.and_then(|frame| self.walk(memory, &python.layout, frame, known)).is_none() {
                continue;
            }
            if agreeing == 0 {
                std::mem::swap(chain, &mut self.other);
                let unchecked = if chain.len() >= MAX_LINKS { chain.len() - CHECKED_LINKS } else { 0 };
                trusted = equal_links(earlier, chain).max(unchecked);
            } else if !(chain.is_empty() && self.other.is_empty()) {
                chain.truncate(lasting_links(chain, &self.other));
                trusted = trusted.min(chain.len());
                if chain.iter().all(|link| link.kind == Kind::Shim) {
                    agreeing = 0;
                    continue;
                }
            }
            agreeing += 1;
            if agreeing == AGREEING_WALKS
                || (!chain.is_empty() && lasting_links(earlier, chain) == chain.len())
            {
                return Some(());
            }
        }
        None
    }

    /// One walk, into `self.other`. It ends early at a link of `known`, and takes that link's callers from there.
    fn walk(
        &mut self,
        memory: &mut impl Memory,
        layout: &Layout,
        innermost: usize,
        known: &[Link],
    ) -> Option<()> {
        let (links, mut address, mut landmark) = (&mut self.other, innermost, 0);
        links.clear();
        for step in 1..=MAX_LINKS + CHECKED_LINKS {
            if address == 0 {
                links.reverse();
                // A generator that has just yielded has forgotten its caller.
                let root = if layout.minor >= 12 { Kind::Shim } else { Kind::Call };
                return (innermost == 0 || links.first()?.kind == root).then_some(());
            }
            // Brent's test for a cycle.
            if address == landmark || address % 8 != 0 {
                return None;
            }
            if step.is_power_of_two() {
                landmark = address;
            }
            let frame = self.snapshot.frame(memory, layout, address)?;
            match Link::decode(layout, address, frame) {
                Some(link) => links.push(link),
                // It has returned meanwhile, so what it called has too.
                None => links.clear(),
            }
            let anchor = known.iter().rev().take(ANCHORS).position(|link| Some(link) == links.last());
            if anchor.is_some() || links.len() == MAX_LINKS {
                links.extend(anchor.iter().flat_map(|skipped| known.iter().rev().skip(skipped + 1)));
                links.reverse();
                return Some(());
            }
            address = word_at(frame, layout.frame.caller)?;
        }
        None
    }
}

fn equal_links(one: &[Link], other: &[Link]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

/// The links that are equal, and then one that has only moved on to another instruction.
fn lasting_links(one: &[Link], other: &[Link]) -> usize {
    let equal = equal_links(one, other);
    let next = one.get(equal).zip(other.get(equal));
    equal + usize::from(next.is_some_and(|(one, other)| Link { offset: other.offset, ..*one } == *other))
}
