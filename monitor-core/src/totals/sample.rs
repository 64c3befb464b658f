//! The thin sample of a function's calls that gives its typical parts and counts.

use std::collections::BTreeMap;

use log_format::meta::Typical;
use log_format::{Measurement, Part};

const KEPT: usize = 12;

/// Calls spread evenly over the run so far: whenever it is full, every second one goes.
#[derive(Default)]
pub struct CallSample {
    calls: Vec<(u64, Measurement)>,
    offered: u64,
    /// One in 2^`thinning` of the offered calls is kept.
    thinning: u32,
    events: &'static [String],
}

impl CallSample {
    pub fn offer(&mut self, duration_ns: u64, measurement: &Measurement, events: &'static [String]) {
        if self.events != events {
            *self = Self { events, ..Self::default() };
        }
        self.offered += 1;
        if self.offered.trailing_zeros() < self.thinning {
            return;
        }
        // There may be thousands of samples, so none takes more room than it needs.
        self.calls.reserve_exact(1);
        self.calls.push((duration_ns, *measurement));
        if self.calls.len() == KEPT {
            let mut keep = true;
            self.calls.retain(|_| {
                keep = !keep;
                keep
            });
            self.thinning += 1;
        }
    }

    pub fn typical(&self) -> Option<Typical> {
        let mut calls: Vec<_> = self.calls.iter().collect();
        calls.sort_unstable_by_key(|(duration_ns, _)| *duration_ns);
        // Stalls lie at the long end, so an odd one out is cut from there.
        let middle = calls.get(calls.len() / 4..calls.len() - (calls.len() + 2) / 4)?;
        let mean = |value: &dyn Fn(&(u64, Measurement)) -> Option<u64>| {
            let sum = middle.iter().try_fold(0u128, |sum, call| Some(sum + u128::from(value(call)?)))?;
            sum.checked_div(middle.len() as u128).map(|mean| mean as u64)
        };
        let part = |part: Part| {
            let ns = mean(&|(_, call)| Some(call.parts?[part])).filter(|ns| *ns > 0 || part == Part::Cpu)?;
            Some((part.name().to_owned(), ns))
        };
        let count = |(index, name): (usize, &String)| {
            Some((name.clone(), mean(&|(_, call)| call.counts.get(index))?))
        };
        Some(Typical {
            duration_ns: mean(&|(duration_ns, _)| Some(*duration_ns))?,
            parts_ns: Part::ALL.into_iter().filter_map(part).collect(),
            counts: self.events.iter().enumerate().filter_map(count).collect::<BTreeMap<_, _>>(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use log_format::Parts;

    #[test]
    fn a_stall_in_the_sample_does_not_move_the_typical_call() {
        for calls in [2, 3, 11, 12, 500] {
            let mut sample = CallSample::default();
            for call in 0..calls {
                let mut parts = Parts::default();
                parts[Part::Cpu] = 100;
                parts[Part::Gc] = if call == 1 { 9000 } else { 0 };
                sample.offer(
                    parts.total(),
                    &Measurement { parts: Some(parts), ..Measurement::default() },
                    &[],
                );
            }
            let typical = sample.typical().unwrap();
            assert_eq!((typical.duration_ns, typical.parts_ns), (100, [("cpu".to_owned(), 100)].into()));
        }
        assert_eq!(CallSample::default().typical(), None);
    }
}
