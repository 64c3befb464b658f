//! Why a call took longer than its function's typical call.

use log_format::events::EventClass;
use log_format::histogram::LEAST_EXCESS_NS;
use log_format::{Part, PartKind, Parts};

use super::call::Call;

/// What a small page's fault costs, for calls that have counts but no parts.
const FAULT_NS: f64 = 1_600.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Cause {
    Part(Part),
    /// `cpu`, where cache misses grew and instructions did not.
    Cache,
    /// Time in `torch.compile`'s compiler, whatever its parts.
    Compile,
    Unknown,
}

impl Cause {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Part(part) => part.name(),
            Self::Cache => "cache",
            Self::Compile => "compile",
            Self::Unknown => "unknown",
        }
    }

    /// Whether this is how a wait for another thread or rank would look.
    pub fn may_be_a_wait(self) -> bool {
        self.kind().is_none_or(|kind| kind == PartKind::Wait)
    }

    /// Whether the thread was running meanwhile.
    pub fn is_running(self) -> bool {
        matches!(self.kind(), Some(PartKind::Work | PartKind::Upkeep))
    }

    /// Whether a larger input would look the same.
    pub fn may_be_more_work(self) -> bool {
        matches!(self, Self::Part(Part::Cpu | Part::PageFaults) | Self::Cache)
    }

    /// Whether healthy jobs have such delays too, on any host.
    pub fn may_be_noise(self) -> bool {
        self.may_be_more_work() || matches!(self, Self::Part(Part::Preempted) | Self::Unknown)
    }

    pub fn kind(self) -> Option<PartKind> {
        match self {
            Self::Part(part) => Some(part.kind()),
            Self::Cache => Some(PartKind::Work),
            Self::Compile => Some(PartKind::Upkeep),
            Self::Unknown => None,
        }
    }
}

impl serde::Serialize for Cause {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// One count for each [`EventClass`], where it was counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventCounts(pub(super) [Option<u64>; 5]);

impl EventCounts {
    /// Of several events of one kind, the first holds.
    pub fn of_events<S: AsRef<str>>(counts: impl IntoIterator<Item = (S, u64)>) -> Self {
        let mut by_class = Self::default();
        for (event, count) in counts {
            if let Some(class) = EventClass::of(event.as_ref()) {
                by_class.0[class as usize].get_or_insert(count);
            }
        }
        by_class
    }

    pub fn get(&self, class: EventClass) -> Option<u64> {
        self.0[class as usize]
    }
}

/// What a call used: all that its cause is judged by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub duration_ns: u64,
    pub parts: Option<Parts>,
    pub counts: EventCounts,
}

impl Usage {
    /// Leaves out the time that is judged apart. The counts cover that time too, so they go.
    pub fn without_apart(self, call: &Call) -> Self {
        if call.apart_ns == 0 {
            self
        } else {
            Self { duration_ns: call.own_ns(), parts: call.own_parts(), ..Self::default() }
        }
    }

    pub fn scaled(&self, by: f64) -> Self {
        let scale = |value: u64| (value as f64 * by) as u64;
        let counts = EventCounts(self.counts.0.map(|count| count.map(scale)));
        Self {
            duration_ns: scale(self.duration_ns),
            parts: self.parts.map(|parts| Parts(parts.0.map(scale))),
            counts,
        }
    }

    /// By how much each part exceeds the typical call's. Where that call was not split, any part may have
    /// filled it, so only what exceeds its whole duration counts.
    pub fn growth(&self, typical: &Self) -> Option<Parts> {
        let usual = typical.parts.unwrap_or(Parts([typical.duration_ns; Part::ALL.len()]));
        Some(self.parts?.minus(&usual))
    }

    /// The part that grew most against the typical call.
    pub fn cause(&self, typical: &Self) -> Cause {
        let unexplained_ns = self.in_no_part_ns().saturating_sub(typical.in_no_part_ns());
        let cause = match self.growth(typical) {
            Some(growth) => match Part::ALL.into_iter().rev().max_by_key(|part| growth[*part]) {
                Some(Part::Preempted) if growth[Part::Preempted] > unexplained_ns => {
                    Cause::Part(why_preempted(&growth, typical))
                }
                Some(part) if growth[part] > unexplained_ns => Cause::Part(part),
                _ => Cause::Unknown,
            },
            None => self.cause_by_counts(typical),
        };
        if cause == Cause::Part(Part::Cpu) && self.missed_the_cache(typical) { Cause::Cache } else { cause }
    }

    /// A damaged record may have lost a part.
    fn in_no_part_ns(&self) -> u64 {
        self.parts.map_or(0, |parts| self.duration_ns.saturating_sub(parts.total()))
    }

    /// Counts can show that a thread ran for longer, but not what it waited for.
    fn cause_by_counts(&self, typical: &Self) -> Cause {
        let excess = self.duration_ns.saturating_sub(typical.duration_ns) as f64;
        let more = |class| self.pair(typical, class).map(|(count, usual)| count - usual);
        let in_proportion = |class| Some(self.rise(typical, class)? * typical.duration_ns as f64);
        let more_running = more(EventClass::TaskClock)
            .or_else(|| in_proportion(EventClass::Cycles))
            .or_else(|| in_proportion(EventClass::Instructions));
        let explains = |ns: f64| ns > excess / 2.0;
        let more_faulting = more(EventClass::PageFaults).map(|faults| faults * FAULT_NS);
        // Cycles and instructions may leave out the kernel, so only the task clock can rule faults out.
        if more_faulting.is_some_and(explains) && more(EventClass::TaskClock).is_none_or(explains) {
            Cause::Part(Part::PageFaults)
        } else if more_running.is_some_and(explains) {
            Cause::Part(Part::Cpu)
        } else {
            Cause::Unknown
        }
    }

    fn missed_the_cache(&self, typical: &Self) -> bool {
        let longer = self.duration_ns as f64 / typical.duration_ns.max(1) as f64 - 1.0;
        self.rise(typical, EventClass::CacheMisses).is_some_and(|rise| rise > (longer / 2.0).min(0.5))
            && self.rise(typical, EventClass::Instructions).is_some_and(|rise| rise < longer / 4.0)
    }

    /// The growth of a count, as a fraction of the typical one.
    pub fn rise(&self, typical: &Self, class: EventClass) -> Option<f64> {
        self.pair(typical, class).map(|(count, usual)| (count - usual) / usual.max(1.0))
    }

    fn pair(&self, typical: &Self, class: EventClass) -> Option<(f64, f64)> {
        Some((self.counts.get(class)? as f64, typical.counts.get(class)? as f64))
    }
}

/// On a crowded host, any extra work also waits for a core. That work is the cause if, with the wait that is to be
/// expected of it, it outweighs the rest of the wait.
fn why_preempted(growth: &Parts, typical: &Usage) -> Part {
    let usual_ns = |part| typical.parts.map_or(typical.duration_ns, |parts| parts[part]);
    let usual_rivals = typical.parts.map_or(0.0, |parts| {
        parts[Part::Preempted] as f64 / (parts.total() - parts[Part::Preempted]).max(1) as f64
    });
    let is_much = |part: &Part| {
        // A short typical call shows no rivals for its core even where there are some. `cpu` is granted fewer,
        // because a thread that spins uses more of it whenever it is delayed.
        let rivals = usual_rivals.max(if *part == Part::Cpu { 1.0 } else { 2.0 });
        let work_ns = growth[*part] as f64;
        let expected_ns = work_ns * rivals;
        work_ns + expected_ns > growth[Part::Preempted] as f64 - expected_ns
            && growth[*part] > usual_ns(*part).max(LEAST_EXCESS_NS)
    };
    let work = Part::ALL
        .into_iter()
        .filter(|part| Cause::Part(*part).is_running() || *part == Part::Io)
        .filter(is_much);
    work.max_by_key(|part| growth[*part]).unwrap_or(Part::Preempted)
}

/// Parts that come to more than their call, rounding aside, are damaged, and nothing shows which of them is.
#[inline]
pub fn believable(parts: Option<Parts>, duration_ns: u64) -> Option<Parts> {
    parts.filter(|parts| can_be_true(parts.total(), duration_ns))
}

/// The same by the sum of the parts.
#[inline]
pub fn can_be_true(parts_ns: u64, duration_ns: u64) -> bool {
    const ROUNDING_NS: u64 = 1000;
    parts_ns.saturating_sub(duration_ns) <= ROUNDING_NS.max(duration_ns / 50)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub const MS: u64 = 1_000_000;

    pub fn split(parts_ms: &[(Part, u64)]) -> Usage {
        let mut parts = Parts::default();
        parts_ms.iter().for_each(|(part, ms)| parts[*part] = ms * MS);
        Usage { duration_ns: parts.total(), parts: Some(parts), counts: EventCounts::default() }
    }

    fn counted(ms: u64, counts: &[(&str, u64)]) -> Usage {
        Usage { duration_ns: ms * MS, parts: None, counts: EventCounts::of_events(counts.iter().copied()) }
    }

    #[test]
    fn the_cause_is_the_part_that_grew_and_not_the_largest() {
        let typical = split(&[(Part::Cpu, 100)]);
        assert_eq!(split(&[(Part::Cpu, 101), (Part::Gc, 30)]).cause(&typical).name(), "gc");
        let sleep = split(&[(Part::Cpu, 100), (Part::Gc, 1), (Part::Blocked, 999)]);
        assert_eq!(sleep.cause(&typical).name(), "blocked");
    }

    #[test]
    fn extra_work_is_the_cause_only_of_a_wait_for_a_core_that_fits_it() {
        let cause = |typical: &[_], call: &[_]| split(call).cause(&split(typical)).name();
        let (quiet, crowded) = ([(Part::Cpu, 2)], [(Part::Cpu, 10), (Part::Preempted, 40)]);
        let four_rivals = [(Part::Cpu, 80), (Part::Preempted, 320)];
        assert_eq!(cause(&quiet, &four_rivals), "preempted");
        assert_eq!(cause(&crowded, &four_rivals), "cpu");
        assert_eq!(cause(&quiet, &[(Part::Cpu, 80), (Part::Preempted, 120)]), "cpu");
        assert_eq!(cause(&quiet, &[(Part::Cpu, 2), (Part::Gc, 80), (Part::Preempted, 320)]), "gc");
        assert_eq!(cause(&crowded, &[(Part::Cpu, 15), (Part::Preempted, 60)]), "preempted");
    }

    #[test]
    fn without_typical_parts_only_a_part_beyond_the_median_is_named() {
        let typical = counted(100, &[]);
        assert_eq!(split(&[(Part::Cpu, 100), (Part::Gc, 30)]).cause(&typical), Cause::Unknown);
        assert_eq!(split(&[(Part::Cpu, 100), (Part::Gc, 300)]).cause(&typical).name(), "gc");
    }

    #[test]
    fn cpu_is_cache_where_misses_grew_and_instructions_did_not() {
        let call = |ms, instructions, misses| Usage {
            counts: EventCounts::of_events([("instructions:u", instructions), ("LLC-load-misses", misses)]),
            ..split(&[(Part::Cpu, ms)])
        };
        let typical = call(10, 1000, 50);
        assert_eq!(call(30, 1010, 900).cause(&typical), Cause::Cache);
        assert_eq!(call(30, 3000, 150).cause(&typical).name(), "cpu");
        assert_eq!(call(30, 1000, 50).cause(&typical).name(), "cpu");
    }

    #[test]
    fn counts_alone_name_only_what_they_show() {
        let call = |ms, faults, cpu_ms| counted(ms, &[("page-faults", faults), ("task-clock", cpu_ms * MS)]);
        let typical = call(10, 5, 10);
        assert_eq!(call(60, 30_000, 60).cause(&typical).name(), "page-faults");
        assert_eq!(call(60, 40, 60).cause(&typical).name(), "cpu");
        assert_eq!(call(60, 40, 11).cause(&typical), Cause::Unknown);
        assert_eq!(counted(60, &[]).cause(&counted(10, &[])), Cause::Unknown);
    }
}
