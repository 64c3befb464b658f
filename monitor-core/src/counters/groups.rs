//! One target's perf events, in groups that fit the hardware.

use std::io;

use log_format::MAX_EVENTS;
use perf_event_open_sys::bindings as abi;

use super::values::{CounterValue, CounterValues};
use crate::sys::perf::{Code, Counter, Kernel, Modes, Request, Target};
use crate::sys::perf_page::CounterPage;

/// The member count and the two times, which come before a group's counts.
const HEADER_WORDS: usize = 3;
/// Asks an arm64 kernel for reads from user space.
const ARM64_USER_ACCESS: u64 = 1 << 1;

/// An event that perf counts.
#[derive(Clone, Debug)]
pub struct PerfEvent {
    /// Its position in the plan.
    pub index: usize,
    pub codes: Vec<Code>,
    pub modes: Modes,
    pub on_core: bool,
}

/// How events are grouped and read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub largest_group: usize,
    /// Only for the calling thread's own events.
    pub user_reads: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self { largest_group: MAX_EVENTS, user_reads: false }
    }
}

struct Member {
    event: usize,
    /// It counts on a hybrid CPU's second or later type of core.
    further_core_type: bool,
    counter: Box<dyn Counter>,
}

/// Events that the kernel schedules together. They are all of one unit: software events in a hardware
/// group would stop whenever it does.
struct Group {
    unit: (bool, u32),
    members: Vec<Member>,
    /// One for each member, or none.
    pages: Vec<CounterPage>,
}

#[derive(Default)]
pub struct Groups {
    groups: Vec<Group>,
    /// The events that did not open, by their position in the plan.
    pub failures: Vec<(usize, io::Error)>,
    /// The target is a thread on one CPU, so time without a counter is time spent elsewhere.
    on_one_cpu: bool,
}

impl Groups {
    pub fn open(kernel: &dyn Kernel, events: &[PerfEvent], target: Target, layout: Layout) -> Self {
        let mut all = Self { on_one_cpu: target.cpu >= 0 && target.tid >= 0, ..Self::default() };
        for event in events {
            let mut opened = 0;
            let mut failure = None;
            for code in &event.codes {
                let mut request = Request { code: *code, modes: event.modes, target };
                if cfg!(target_arch = "aarch64") && layout.user_reads && event.on_core {
                    request.code.config[1] |= ARM64_USER_ACCESS;
                }
                match all.join(kernel, event, &request, opened > 0, layout) {
                    Ok(()) => opened += 1,
                    Err(error) => failure = Some(error),
                }
            }
            // Where one type of core lacks the event, time on that type makes the count an estimate.
            all.failures.extend(failure.filter(|_| opened == 0).map(|error| (event.index, error)));
        }
        all.groups.retain_mut(|group| {
            if layout.user_reads && group.unit.0 {
                let pages = group.members.iter().map(|member| member.counter.map());
                group.pages = pages.collect::<Option<_>>().unwrap_or_default();
            }
            let Err(error) = group.members[0].counter.enable_group() else { return true };
            all.failures.extend(group.members.iter().map(|member| (member.event, error.kind().into())));
            false
        });
        all
    }

    fn join(
        &mut self,
        kernel: &dyn Kernel,
        event: &PerfEvent,
        request: &Request,
        further_core_type: bool,
        layout: Layout,
    ) -> io::Result<()> {
        let unit = (event.on_core, unit_of(event, request.code));
        let member = |counter| Member { event: event.index, further_core_type, counter };
        let last = self.groups.iter_mut().rfind(|group| group.unit == unit);
        // The kernel refuses a member with which the group could never be scheduled.
        if let Some(group) = last.filter(|group| !event.on_core || group.members.len() < layout.largest_group)
            && let Ok(counter) = kernel.open(request, Some(&*group.members[0].counter))
        {
            group.members.push(member(counter));
        } else {
            let members = vec![member(kernel.open(request, None)?)];
            self.groups.push(Group { unit, members, pages: Vec::new() });
        }
        Ok(())
    }

    /// Adds each event's sample. False if the job has closed a descriptor.
    #[inline]
    pub fn sample(&self, samples: &mut CounterValues) -> bool {
        let mut whole = true;
        for group in &self.groups {
            if !group.sample_from_pages(samples) && !group.sample_by_call(samples, self.on_one_cpu) {
                group.members.iter().for_each(|member| samples.fail(member.event));
                whole = false;
            }
        }
        whole
    }

    /// A page can offer reads from user space and still never give a counter's index.
    pub fn reads_pages(&self) -> bool {
        self.groups.iter().any(|group| group.sample_from_pages(&mut CounterValues::default()))
    }

    /// The events of the largest hardware group, by their position in the plan.
    pub fn largest_hardware_group(&self) -> Vec<usize> {
        let largest = self.hardware().max_by_key(|group| group.members.len());
        largest.iter().flat_map(|group| &group.members).map(|member| member.event).collect()
    }

    /// Whether there are hardware groups, and none of them has had the counters yet.
    pub fn is_starved(&self) -> bool {
        let has_run = |group: &Group| group.read().is_some_and(|words| words[2] > 0);
        self.hardware().next().is_some() && !self.hardware().any(has_run)
    }

    fn hardware(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| group.unit.0)
    }
}

impl Group {
    #[inline]
    fn sample_from_pages(&self, samples: &mut CounterValues) -> bool {
        let mut values = [(0, 0); MAX_EVENTS];
        for (page, value) in self.pages.iter().zip(&mut values) {
            let Some(read) = page.read() else { return false };
            *value = read;
        }
        for (member, (value, missed_ns)) in self.members.iter().zip(&values[..self.pages.len()]) {
            samples.add(
                member.event,
                CounterValue { value: *value, missed_ns: *missed_ns as i64, running_ns: None },
            );
        }
        !self.pages.is_empty()
    }

    fn sample_by_call(&self, samples: &mut CounterValues, on_one_cpu: bool) -> bool {
        let Some([_, enabled_ns, running_ns, values @ ..]) = self.read() else { return false };
        // A hardware event that has never had a counter stays uncounted even there.
        let elsewhere = on_one_cpu && (running_ns > 0 || !self.unit.0);
        let missed_ns = if elsewhere { 0 } else { enabled_ns.wrapping_sub(running_ns) as i64 };
        for (member, value) in self.members.iter().zip(values) {
            let add =
                if member.further_core_type { CounterValues::add_core_type } else { CounterValues::add };
            add(samples, member.event, CounterValue { value, missed_ns, running_ns: Some(running_ns) });
        }
        true
    }

    fn read(&self) -> Option<[u64; HEADER_WORDS + MAX_EVENTS]> {
        let mut words = [0; HEADER_WORDS + MAX_EVENTS];
        self.members[0].counter.read_group(&mut words[..HEADER_WORDS + self.members.len()]).ok()?;
        Some(words)
    }
}

/// The type of the unit that counts `code`, or 0 for the cores' only unit.
fn unit_of(event: &PerfEvent, code: Code) -> u32 {
    match code.pmu_type {
        abi::PERF_TYPE_HARDWARE | abi::PERF_TYPE_HW_CACHE => (code.config[0] >> 32) as u32,
        abi::PERF_TYPE_RAW if event.codes.len() == 1 => 0,
        other => other,
    }
}
