//! The software events that the kernel counts for every thread, with or without perf.

use std::ops::{Add, Sub};

use perf_event_open_sys::bindings as abi;

use crate::sys::usage::{Usage, process_cpu_ns, thread_cpu_ns};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    Faults,
    MinorFaults,
    MajorFaults,
    Switches,
    /// Only a thread's switch ring has these.
    Migrations,
    TaskClock,
}

impl Software {
    pub fn from_config(config: u64) -> Option<Self> {
        match u32::try_from(config).ok()? {
            abi::PERF_COUNT_SW_PAGE_FAULTS => Some(Self::Faults),
            abi::PERF_COUNT_SW_PAGE_FAULTS_MIN => Some(Self::MinorFaults),
            abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ => Some(Self::MajorFaults),
            abi::PERF_COUNT_SW_CONTEXT_SWITCHES => Some(Self::Switches),
            abi::PERF_COUNT_SW_CPU_MIGRATIONS => Some(Self::Migrations),
            abi::PERF_COUNT_SW_TASK_CLOCK | abi::PERF_COUNT_SW_CPU_CLOCK => Some(Self::TaskClock),
            _ => None,
        }
    }

    pub fn is_fault(self) -> bool {
        matches!(self, Self::Faults | Self::MinorFaults | Self::MajorFaults)
    }

    /// Whether it happens in the kernel alone, so that perf reads 0 for a user who may not count there.
    pub fn needs_kernel(self) -> bool {
        matches!(self, Self::Switches | Self::Migrations)
    }
}

/// The software events' counts, so far or over an interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SoftwareCounts {
    pub minor_faults: u64,
    pub major_faults: u64,
    pub switches: u64,
    pub running_ns: u64,
    pub migrations: Option<u64>,
}

impl SoftwareCounts {
    pub fn of_thread() -> Self {
        Self::new(Usage::of_thread(), thread_cpu_ns())
    }

    pub fn of_process() -> Self {
        Self::new(Usage::of_process(), process_cpu_ns())
    }

    fn new(usage: Usage, running_ns: u64) -> Self {
        let Usage { minor_faults, major_faults, .. } = usage;
        Self { minor_faults, major_faults, switches: usage.switches(), running_ns, migrations: None }
    }

    #[inline(always)]
    pub fn get(&self, event: Software) -> Option<u64> {
        match event {
            Software::Faults => Some(self.minor_faults + self.major_faults),
            Software::MinorFaults => Some(self.minor_faults),
            Software::MajorFaults => Some(self.major_faults),
            Software::Switches => Some(self.switches),
            Software::Migrations => self.migrations,
            Software::TaskClock => Some(self.running_ns),
        }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            minor_faults: with(self.minor_faults, other.minor_faults),
            major_faults: with(self.major_faults, other.major_faults),
            switches: with(self.switches, other.switches),
            running_ns: with(self.running_ns, other.running_ns),
            migrations: self.migrations.zip(other.migrations).map(|(a, b)| with(a, b)),
        }
    }
}

impl Add for SoftwareCounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for SoftwareCounts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}
