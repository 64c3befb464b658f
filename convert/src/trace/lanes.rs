//! Lanes for one thread's slices. Perfetto drops a slice that partly overlaps another on its lane.
//!
//! Slices come by falling end, the longer first: then a lane need only remember those that are still open.
//! Any other order is as sound, but takes more lanes.

use std::collections::BinaryHeap;
use std::num::NonZeroU64;

use super::timeline::Span;

/// Slices nest on this many lanes. On the others they only follow each other, so a free one is found at once.
const NESTING_LANES: usize = 8;

/// Slices of one kin never nest: two requests to one coroutine are rivals, not parent and child.
pub type CoroutineId = Option<NonZeroU64>;

#[derive(Default)]
pub struct Lanes {
    nesting: Vec<Lane>,
    /// The earliest start on each further lane, and the lane's number.
    flat: BinaryHeap<(u64, usize)>,
}

struct Lane {
    /// Outermost first.
    open: Vec<(Span, CoroutineId)>,
    /// The earliest start of the slices that were closed.
    closed_from: u64,
}

impl Lanes {
    /// The lane's number: 0 is the thread's own, and a new one is one more than the highest so far.
    #[inline]
    pub fn place(&mut self, span: Span, coroutine: CoroutineId) -> usize {
        if let Some(lane) = self.nesting.iter_mut().position(|lane| lane.take(span, coroutine)) {
            return lane;
        }
        if self.nesting.len() < NESTING_LANES {
            self.nesting.push(Lane { open: vec![(span, coroutine)], closed_from: u64::MAX });
            return self.nesting.len() - 1;
        }
        let free = self.flat.peek().is_some_and(|(start, _)| span.end <= *start && span.start < *start);
        let reused = if free { self.flat.pop() } else { None };
        let lane = reused.map_or(NESTING_LANES + self.flat.len(), |(_, lane)| lane);
        self.flat.push((span.start, lane));
        lane
    }
}

impl Lane {
    #[inline]
    fn take(&mut self, span: Span, coroutine: CoroutineId) -> bool {
        let follows =
            |(later, _): &mut (Span, CoroutineId)| span.end <= later.start && span.start < later.start;
        while let Some((closed, _)) = self.open.pop_if(follows) {
            self.closed_from = self.closed_from.min(closed.start);
        }
        let inside = |(outer, outer_kin): &(Span, CoroutineId)| {
            outer.start <= span.start
                && span.end <= outer.end
                && (coroutine.is_none() || coroutine != *outer_kin)
        };
        let fits = span.end <= self.closed_from && self.open.last().is_none_or(inside);
        // A slice of no length holds nothing, and any number of them may share one moment.
        if fits && (span.start < span.end || self.open.last().is_none_or(|(outer, _)| *outer != span)) {
            self.open.push((span, coroutine));
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn lanes_of(spans: &[(u64, u64)], coroutine: CoroutineId) -> Vec<usize> {
        let mut lanes = Lanes::default();
        spans.iter().map(|(start, end)| lanes.place(Span::new(*start, *end), coroutine)).collect()
    }

    #[test]
    fn only_overlaps_and_rivals_leave_the_threads_lane() {
        assert_eq!(lanes_of(&[(0, 10), (5, 10), (5, 5), (2, 5), (0, 2), (0, 0)], None), [0; 6]);
        assert_eq!(lanes_of(&[(6, 10), (4, 8), (2, 7), (0, 4)], None), [0, 1, 2, 0]);
        assert_eq!(lanes_of(&[(0, 10), (4, 8), (1, 3)], NonZeroU64::new(1)), [0, 1, 1]);
    }

    #[test]
    fn there_are_as_many_lanes_as_calls_at_once() {
        let spans: Vec<_> = (0..10_000).rev().map(|start| (start, start + 500)).collect();
        assert_eq!(lanes_of(&spans, None).into_iter().max(), Some(499));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn in_any_order_a_later_slice_is_inside_or_apart(pairs in prop::collection::vec((0..30u64, 0..12u64), 0..80)) {
            let spans: Vec<_> = pairs.iter().map(|(start, length)| (*start, start + length)).collect();
            let placed: Vec<_> = spans.iter().zip(lanes_of(&spans, None)).collect();
            for (index, (later, lane)) in placed.iter().enumerate() {
                for (earlier, _) in placed[..index].iter().filter(|(_, other)| other == lane) {
                    let inside = earlier.0 <= later.0 && later.1 <= earlier.1;
                    prop_assert!(inside || (later.1 <= earlier.0 && later.0 < earlier.0), "{earlier:?} {later:?}");
                }
            }
        }
    }
}
