//! Hands each call the sum of something over the calls directly inside it.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::call::Call;

/// Past this many finished calls of a thread that no call has yet enclosed, the older ones are merged in pairs.
const MOST_PENDING: usize = 4096;

/// A start and a duration that were each rounded may put an inner call's end this far past the outer one's.
const ROUNDING_NS: u64 = 1000;

/// Puts calls in the order that [`Nesting`] needs.
pub fn inner_first(calls: &mut [Call]) {
    calls.sort_by_key(|call| (call.end_ns(), Reverse(call.start_ns)));
    for later in 1..calls.len() {
        let (outer, inner) = (&calls[later - 1], &calls[later]);
        let begins_inside =
            outer.tid == inner.tid && (outer.start_ns..outer.end_ns()).contains(&inner.start_ns);
        if begins_inside
            && inner.duration_ns < outer.duration_ns
            && inner.end_ns().abs_diff(outer.end_ns()) <= ROUNDING_NS
        {
            calls.swap(later - 1, later);
        }
    }
}

pub trait Summable: Default {
    fn add(&mut self, other: &Self);
}

impl Summable for log_format::Parts {
    fn add(&mut self, other: &Self) {
        Self::add(self, other);
    }
}

/// Calls must come in order of their end. Those that can be suspended take no part.
#[derive(Default)]
pub struct Nesting<T> {
    tid: u32,
    /// The start of each pending call of the thread `tid`, and its value.
    pending: Vec<(u64, T)>,
    other_threads: HashMap<u32, Vec<(u64, T)>>,
}

impl<T: Summable> Nesting<T> {
    /// Takes the values of the calls directly inside `call`, if there are any.
    pub fn take_inner(&mut self, call: &Call) -> Option<T> {
        if call.asynchronous {
            return None;
        }
        self.turn_to(call.tid);
        let mut inner = || self.pending.pop_if(|(start_ns, _)| *start_ns >= call.start_ns);
        let (_, mut sum) = inner()?;
        while let Some((_, value)) = inner() {
            sum.add(&value);
        }
        Some(sum)
    }

    /// Leaves a value for the call around `call`. It follows [`Self::take_inner`].
    pub fn leave(&mut self, call: &Call, value: T) {
        if call.asynchronous {
            return;
        }
        if self.pending.len() == MOST_PENDING {
            let mut position = 0;
            self.pending.dedup_by(|(_, later), (_, earlier)| {
                position += 1;
                let merge = position < MOST_PENDING / 2 && position % 2 == 1;
                if merge {
                    earlier.add(later);
                }
                merge
            });
        }
        self.pending.push((call.start_ns, value));
    }

    fn turn_to(&mut self, tid: u32) {
        if tid != self.tid {
            let pending = self.other_threads.remove(&tid).unwrap_or_default();
            self.other_threads.insert(self.tid, std::mem::replace(&mut self.pending, pending));
            self.tid = tid;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Summable for u64 {
        fn add(&mut self, other: &Self) {
            *self += other;
        }
    }

    fn inner_ns(nesting: &mut Nesting<u64>, tid: u32, start_ns: u64, duration_ns: u64) -> Option<u64> {
        let call = Call { tid, start_ns, duration_ns, ..Call::default() };
        let inner = nesting.take_inner(&call);
        nesting.leave(&call, duration_ns);
        inner
    }

    #[test]
    fn a_call_gets_only_its_own_threads_direct_inner_calls() {
        let mut nesting = Nesting::default();
        let calls = [(1, 0, 5), (1, 11, 1), (1, 10, 3), (2, 14, 2), (1, 15, 4), (1, 10, 10)];
        let inner = calls.map(|(tid, start, duration)| inner_ns(&mut nesting, tid, start, duration));
        assert_eq!(inner, [None, None, Some(1), None, None, Some(7)]);
    }

    #[test]
    fn a_call_around_a_whole_run_gets_it_all_in_bounded_memory() {
        let mut nesting = Nesting::default();
        (0..50_000).for_each(|call| _ = inner_ns(&mut nesting, 1, 10 + call * 2, 1));
        assert!(nesting.pending.len() <= MOST_PENDING);
        assert_eq!(inner_ns(&mut nesting, 1, 0, 200_000), Some(50_000));
    }
}
