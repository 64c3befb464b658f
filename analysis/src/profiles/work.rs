//! When a device worked, and the gaps in between.

use std::ops::Range;

/// The stretches in which one device worked, in any order: 16 bytes each.
#[derive(Debug, Default)]
pub struct Work(Vec<(i64, i64)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Computing,
    Communication,
}

impl Work {
    pub fn add(&mut self, start_ns: i64, duration_ns: i64, activity: Activity) {
        // The sign of the duration tells the activity.
        self.0.push((start_ns, if activity == Activity::Computing { duration_ns } else { -duration_ns }));
    }

    pub fn append(&mut self, mut other: Self) {
        if other.0.len() > self.0.len() {
            std::mem::swap(self, &mut other);
        }
        self.0.extend(other.0);
    }

    /// Leaves out what starts before `earliest_ns`, and moves the rest by `base_ns`. `None` if nothing is left.
    pub fn into_device(self, name: String, earliest_ns: i64, base_ns: i64) -> Option<Device> {
        let mut items = self.0;
        items.retain(|(start_ns, _)| *start_ns >= earliest_ns);
        items.sort_unstable();
        let pieces = items.len();
        let first_ns = items.first()?.0.saturating_add(base_ns).max(0);
        let (mut busy_until, mut computing_until) = (first_ns, first_ns);
        let (mut computing_ns, mut idle_ns, mut gaps) = (0, 0, 0);
        // Each gap takes the place of an item that has been read.
        for index in 0..items.len() {
            let (start_ns, signed_ns) = items[index];
            let start_ns = start_ns.saturating_add(base_ns).max(0);
            let end_ns = start_ns.saturating_add(signed_ns.abs());
            if start_ns > busy_until {
                idle_ns += start_ns - busy_until;
                items[gaps] = (start_ns, idle_ns);
                gaps += 1;
            }
            busy_until = busy_until.max(end_ns);
            if signed_ns > 0 && end_ns > computing_until {
                computing_ns += end_ns - start_ns.max(computing_until);
                computing_until = end_ns;
            }
        }
        items.truncate(gaps);
        items.shrink_to_fit();
        Some(Device {
            name,
            span: first_ns..busy_until,
            computing_ns: computing_ns as u64,
            pieces,
            gaps: items,
        })
    }
}

/// Its times are on the profile's clock.
#[derive(Debug)]
pub struct Device {
    pub name: String,
    /// From its first work to its last.
    pub span: Range<i64>,
    /// Kernels and copies, whether or not it communicated meanwhile.
    pub computing_ns: u64,
    /// How many kernels, copies and collectives it ran.
    pub pieces: usize,
    /// Each gap's end, and the idle time up to there.
    gaps: Vec<(i64, i64)>,
}

impl Device {
    pub fn span_ns(&self) -> u64 {
        self.span.end.abs_diff(self.span.start)
    }

    pub fn idle_ns(&self) -> u64 {
        self.idle_before(i64::MAX)
    }

    /// The time in which it did nothing but communicate.
    pub fn communication_ns(&self) -> u64 {
        self.span_ns() - self.computing_ns - self.idle_ns()
    }

    pub fn idle_before(&self, time_ns: i64) -> u64 {
        let next = self.gaps.partition_point(|(end_ns, _)| *end_ns <= time_ns);
        let before_ns = next.checked_sub(1).map_or(0, |last| self.gaps[last].1);
        let within = |(end_ns, sum_ns): &(i64, i64)| (sum_ns - end_ns.saturating_sub(time_ns)).max(before_ns);
        self.gaps.get(next).map_or(before_ns, within) as u64
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_shares_are_those_of_counting_each_nanosecond(
            items in prop::collection::vec((0..200i64, 0..20i64, any::<bool>()), 1..30),
        ) {
            let mut work = Work::default();
            for (start, length, computes) in &items {
                work.add(*start, *length, if *computes { Activity::Computing } else { Activity::Communication });
            }
            let device = work.into_device(String::new(), 0, 1000).unwrap();
            let at = |ns: i64| items.iter().filter(move |(start, length, _)| (*start..start + length).contains(&(ns - 1000)));
            prop_assert_eq!(device.span.clone().filter(|ns| at(*ns).any(|item| item.2)).count() as u64, device.computing_ns);
            for time in 990..1230 {
                let idle = device.span.clone().filter(|ns| *ns < time && at(*ns).next().is_none());
                prop_assert_eq!(idle.count() as u64, device.idle_before(time));
            }
        }
    }
}
