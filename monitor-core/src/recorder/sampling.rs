//! One round of the sampler: it obeys `control`, finds new libraries, and looks at the threads that have a region open.

use super::commands::CommandReader;
use super::state;
use crate::clock::raw_ns;

/// Also the longest that the sampler sleeps.
const CONTROL_EVERY_NS: u64 = 300_000_000;
const HOST_POLL_EVERY_NS: u64 = 100_000_000;
/// Work that is due this soon is done now, to spare a wake-up.
const EARLY_NS: u64 = 50_000_000;
/// A sample that is due later than this is of a thread that has long been asleep, and gets no wake-up of its own.
const LONG_SLEEP_NS: u64 = 100_000_000;

#[derive(Default)]
pub(super) struct Sampling {
    control: CommandReader,
    control_due_ns: u64,
    host_poll_due_ns: u64,
}

impl Sampling {
    /// `is_busy` if a region or a step has just begun or ended. Returns when the next round is due.
    pub fn round(&mut self, is_busy: bool) -> u64 {
        let state = state::lock();
        let (recording, active_plan) = (state.recording.clone(), state.active_plan.clone());
        let (enabled, host_poll) = (state.is_enabled(), state.host_poll);
        let loop_tid = state.loop_thread.as_ref().filter(|it| !it.is_interrupted()).map(|it| it.tid);
        let control_is_new = !state.control.has_started();
        drop(state);

        let now_ns = raw_ns();
        let mut sample_due_ns = u64::MAX;
        let sampler = active_plan.as_ref().and_then(|active| active.plan.sampler());
        if let Some((sampler, recording)) = sampler.zip(recording).filter(|_| enabled) {
            let threads = recording.threads();
            let open = threads.iter().filter(|thread| thread.has_open()).map(|thread| thread.tid);
            let mut tids: Vec<u32> = open.chain(loop_tid).collect();
            tids.sort_unstable();
            sample_due_ns = sampler.sleeps.poll(&tids, now_ns).unwrap_or(u64::MAX);
            if is_busy || sample_due_ns <= now_ns {
                sampler.poll(now_ns);
            }
        }
        if control_is_new || now_ns + EARLY_NS >= self.control_due_ns {
            self.control_due_ns = now_ns + CONTROL_EVERY_NS;
            self.control.poll();
        }
        if enabled && now_ns >= self.host_poll_due_ns {
            self.host_poll_due_ns = now_ns + HOST_POLL_EVERY_NS;
            host_poll.iter().for_each(|poll| poll());
        }
        if sample_due_ns > now_ns + LONG_SLEEP_NS {
            self.control_due_ns
        } else {
            sample_due_ns.min(self.control_due_ns)
        }
    }
}
