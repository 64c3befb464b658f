//! One thread under the sampler's eye: when it is next looked at, and what a look finds.

use std::sync::Arc;

use log_format::stacks::ThreadState;

use crate::causes::sleep_site::{Sleep, SleepSite};
use crate::causes::thread_view::ThreadView;
use crate::clock::raw_ns;
use crate::stacks::{GilHolder, Look, Sighting, Stack, StackSource};
use crate::sys::usage::cpu_ns_of_thread;

/// A thread that sleeps on is next looked at after this fraction of its sleep so far.
const LOOKS_PER_SLEEP: u64 = 4;
const LONGEST_PAUSE_NS: u64 = 200_000_000;
/// After a look that took longer, the sampler was switched out, and the stack may be of a later call.
const LONGEST_LOOK_NS: u64 = 3_000_000;
/// It still counts as sleeping on if it ran for less than this fraction of the time, as one that polls does.
const TIME_PER_CPU_TIME_ASLEEP: u64 = 50;
/// A look that sees something new stands for no more than this, however long ago the last one was.
const LONGEST_GUESS_NS: u64 = 15_000_000;
const RENAME_EVERY_NS: u64 = 1_000_000_000;

/// A thread that has a region or a step open, or is collecting.
pub(super) struct Target {
    pub tid: u32,
    /// The start of the oldest such time.
    pub since_ns: u64,
    /// It changes whenever the thread enters or leaves one.
    pub position: u64,
    /// `None` where calls are not split into parts.
    pub view: Option<Arc<ThreadView>>,
}

/// What is the same for all looks of one round.
pub(super) struct Round<'a> {
    pub source: Option<&'a mut (dyn StackSource + 'static)>,
    pub collector: Option<u32>,
    pub since_last_ns: u64,
    /// Read when it is first needed.
    pub holder: Option<Option<GilHolder>>,
}

pub(super) struct Watched {
    pub name: Option<Arc<str>>,
    named_at_ns: u64,
    pub looked_at_ns: u64,
    site: SleepSite,
    cpu_ns: u64,
    /// When it was last seen to do anything but sleep.
    awake_at_ns: u64,
    position: u64,
    sleep: Option<Sleep>,
    seen: Option<Sighting>,
}

impl Watched {
    pub fn new(tid: u32) -> Self {
        let (name, named_at_ns, sleep, seen, looked_at_ns, cpu_ns, awake_at_ns, position) =
            Default::default();
        Self {
            name,
            named_at_ns,
            looked_at_ns,
            site: SleepSite::new(tid),
            cpu_ns,
            awake_at_ns,
            position,
            sleep,
            seen,
        }
    }

    pub fn due_ns(&self, target: &Target) -> u64 {
        let asleep_ns =
            if target.position == self.position { self.looked_at_ns - self.awake_at_ns } else { 0 };
        self.looked_at_ns + LONGEST_PAUSE_NS.min(asleep_ns / LOOKS_PER_SLEEP)
    }

    /// Also says whether the thread has entered and left no region since the last look.
    pub fn look(&mut self, target: &Target, round: &mut Round, now_ns: u64) -> Option<(Look, bool)> {
        let passed_ns = now_ns - std::mem::replace(&mut self.looked_at_ns, now_ns);
        let continues = std::mem::replace(&mut self.position, target.position) == target.position;
        let cpu_ns = cpu_ns_of_thread(target.tid);
        let ran_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns));
        let view = target.view.as_deref();
        let waits_for_gil = view.is_some_and(ThreadView::waits_for_gil);
        // The kernel's files are dear to read. They have no news of a thread that has run all the time, or not at all.
        let stands_still = ran_ns == 0 && cpu_ns > 0 && continues && self.sleep.is_some();
        if waits_for_gil || ran_ns > passed_ns - passed_ns / 16 {
            self.sleep = None;
        } else if !stands_still {
            self.sleep = self.site.look();
        }
        if let Some((view, sleep)) = view.zip(self.sleep.as_ref().filter(|sleep| !sleep.is_guess)) {
            view.add_sampled_sleep(sleep.is_for_storage, passed_ns, now_ns);
        }
        let sleeps_on = self.sleep.as_ref().is_some_and(|sleep| !sleep.is_for_storage);
        if !sleeps_on || !continues || ran_ns * TIME_PER_CPU_TIME_ASLEEP > passed_ns {
            self.awake_at_ns = now_ns;
        }

        // The kernel tells it too, where the hook is off.
        let waits_for_gil = waits_for_gil || self.sleep.as_ref().is_some_and(|sleep| sleep.is_for_gil);
        let before = self.seen.take();
        let seen = match &before {
            Some(before) if stands_still && !waits_for_gil => before.clone(),
            _ => self.sighting(target, round, waits_for_gil)?,
        };
        if raw_ns() > now_ns + LONGEST_LOOK_NS {
            return None;
        }
        let continues = continues && before.is_some();
        let length_ns = match before {
            Some(before) if continues && before == seen => passed_ns,
            // The entry has woken the sampler, so this moment is not a fair sample of the time before it.
            _ if round.since_last_ns > 2 * LONGEST_GUESS_NS => {
                LONGEST_GUESS_NS.min(now_ns.saturating_sub(target.since_ns))
            }
            _ => LONGEST_GUESS_NS.min(round.since_last_ns),
        };
        Some((Look { at_ns: now_ns, length_ns, seen: self.seen.insert(seen).clone() }, continues))
    }

    fn sighting(&mut self, target: &Target, round: &mut Round, waits_for_gil: bool) -> Option<Sighting> {
        let source = round.source.as_deref_mut()?;
        let stack = read(source, target.tid)?;
        if self.looked_at_ns > self.named_at_ns + RENAME_EVERY_NS {
            (self.name, self.named_at_ns) = (Some(name_of(source, target.tid)), self.looked_at_ns);
        }
        let holder = waits_for_gil.then(|| round.holder.get_or_insert_with(|| read_holder(source)).clone());
        let state = match &self.sleep {
            _ if round.collector.is_some_and(|tid| tid == target.tid || waits_for_gil) => ThreadState::Gc,
            _ if target.view.as_ref().is_some_and(|view| view.waits_for_device()) => ThreadState::Device,
            _ if waits_for_gil => ThreadState::Gil,
            Some(sleep) if sleep.is_for_storage => ThreadState::Io,
            Some(_) => ThreadState::Blocked,
            None => ThreadState::Cpu,
        };
        let waiting_on = self.sleep.as_ref().and_then(|sleep| sleep.waiting_on.as_deref()).map(Arc::from);
        Some(Sighting {
            stack,
            state,
            waiting_on,
            holder: holder.flatten().filter(|it| it.tid != target.tid),
        })
    }
}

fn read(source: &mut dyn StackSource, tid: u32) -> Option<Stack> {
    source.read(tid).filter(|frames| !frames.is_empty()).map(Stack::from)
}

fn name_of(source: &mut dyn StackSource, tid: u32) -> Arc<str> {
    source.thread_name(tid).unwrap_or_default().into()
}

fn read_holder(source: &mut dyn StackSource) -> Option<GilHolder> {
    let tid = source.gil_holder()?;
    let holder = GilHolder { tid, stack: read(source, tid), thread: name_of(source, tid) };
    // Otherwise the stack may be that of the place where it let go.
    (source.gil_holder() == Some(tid)).then_some(holder)
}
