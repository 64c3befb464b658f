//! Tells waits for storage from other sleeps: the sampler looks at the state of each thread that has a region open.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use super::accounts::share;
use super::scheduler::SchedInterval;
use super::sleep_site::SleepSite;
use crate::locks::unpoisoned;
use crate::sys::usage::cpu_ns_of_thread;

/// The most threads that one poll looks at.
const SAMPLES_PER_POLL: usize = 8;
/// A thread that sleeps on is next sampled after this fraction of its sleep so far.
const SAMPLES_PER_SLEEP: u64 = 4;
/// It still counts as sleeping on if it ran for less than this fraction of the time, as one that polls does.
const TIME_PER_CPU_TIME_ASLEEP: u64 = 50;

#[derive(Default)]
pub struct SleepSampler {
    /// Apart from the others, so that a new thread never waits for a poll.
    new_threads: Mutex<Vec<SampledThread>>,
    threads: Mutex<Vec<SampledThread>>,
}

struct SampledThread {
    tid: u32,
    /// Goes with the thread, whether or not the poll runs.
    samples: Weak<SleepSamples>,
    sampled_at_ns: u64,
    cpu_ns: u64,
    /// When it was last seen to do anything but sleep.
    awake_at_ns: u64,
}

/// Each figure has one writer and is only a measurement, so relaxed access is enough.
#[derive(Default)]
struct SleepSamples {
    /// The sampler opens it, when it first needs it.
    site: Mutex<Option<SleepSite>>,
    /// When the thread's present interval began.
    since_ns: AtomicU64,
    /// The time for which the samples stand, by the state that they saw.
    uninterruptible_ns: AtomicU64,
    other_sleep_ns: AtomicU64,
}

impl SleepSampler {
    pub fn add_thread(&self, tid: u32, now_ns: u64) -> SleepTracker {
        let samples = Arc::new(SleepSamples { since_ns: now_ns.into(), ..SleepSamples::default() });
        let (weak, mut new_threads) = (Arc::downgrade(&samples), unpoisoned(&self.new_threads));
        new_threads.retain(SampledThread::is_alive);
        new_threads.push(SampledThread {
            tid,
            samples: weak,
            sampled_at_ns: now_ns,
            cpu_ns: 0,
            awake_at_ns: 0,
        });
        SleepTracker { samples, uninterruptible_ns: 0, other_sleep_ns: 0, storage_makes_it_wait: true }
    }

    /// Samples those of the sorted `open_tids` that are due, and says when the next one will be.
    pub fn poll(&self, open_tids: &[u32], now_ns: u64) -> Option<u64> {
        let mut threads = unpoisoned(&self.threads);
        threads.append(&mut unpoisoned(&self.new_threads));
        threads.retain(SampledThread::is_alive);
        let is_open = |thread: &SampledThread| open_tids.binary_search(&thread.tid).is_ok();
        let is_due =
            |thread: &SampledThread| is_open(thread) && thread.due_ns().is_some_and(|ns| ns <= now_ns);
        let due = threads.iter_mut().enumerate().filter(|(_, thread)| is_due(thread)).take(SAMPLES_PER_POLL);
        let mut sampled = 0;
        for (index, thread) in due {
            thread.sample(now_ns);
            sampled = index + 1;
        }
        // The next poll goes on where this one had to stop.
        threads.rotate_left(sampled);
        threads.iter().filter(|thread| is_open(thread)).filter_map(SampledThread::due_ns).min()
    }
}

impl SampledThread {
    fn is_alive(&self) -> bool {
        self.samples.strong_count() > 0
    }

    fn due_ns(&self) -> Option<u64> {
        let awake_at_ns = self.awake_at_ns.max(self.samples.upgrade()?.since_ns.load(Relaxed));
        Some(self.sampled_at_ns + self.sampled_at_ns.saturating_sub(awake_at_ns) / SAMPLES_PER_SLEEP)
    }

    fn sample(&mut self, now_ns: u64) {
        let Some(samples) = self.samples.upgrade() else { return };
        let passed_ns = now_ns.saturating_sub(std::mem::replace(&mut self.sampled_at_ns, now_ns));
        let cpu_ns = cpu_ns_of_thread(self.tid);
        let ran_ns = cpu_ns.saturating_sub(std::mem::replace(&mut self.cpu_ns, cpu_ns));
        if ran_ns * TIME_PER_CPU_TIME_ASLEEP > passed_ns {
            self.awake_at_ns = now_ns;
        }
        // The file is dear to read, and a thread that ran all the time has no sleep to explain.
        if ran_ns > passed_ns - passed_ns / 16 {
            return;
        }
        let unsampled_ns = passed_ns.min(now_ns.saturating_sub(samples.since_ns.load(Relaxed)));
        match unpoisoned(&samples.site).get_or_insert_with(|| SleepSite::new(self.tid)).look() {
            Some(sleep) if sleep.is_for_storage => {
                samples.uninterruptible_ns.fetch_add(unsampled_ns, Relaxed);
                self.awake_at_ns = now_ns;
            }
            None => {}
            Some(_) => _ = samples.other_sleep_ns.fetch_add(unsampled_ns, Relaxed),
        }
    }
}

/// One thread's side of the sampling.
pub struct SleepTracker {
    samples: Arc<SleepSamples>,
    uninterruptible_ns: u64,
    other_sleep_ns: u64,
    /// What the samples last said of an interval that used storage. It stands for those too short to be sampled.
    storage_makes_it_wait: bool,
}

impl SleepTracker {
    /// How much of the sleep in the interval that ends now was a wait for storage.
    pub fn storage_wait_ns(&mut self, interval: &SchedInterval, now_ns: u64) -> u64 {
        self.samples.since_ns.store(now_ns, Relaxed);
        let growth = |seen: &mut u64, total: &AtomicU64| {
            let total = total.load(Relaxed);
            total - std::mem::replace(seen, total)
        };
        let uninterruptible = growth(&mut self.uninterruptible_ns, &self.samples.uninterruptible_ns);
        let sampled = uninterruptible + growth(&mut self.other_sleep_ns, &self.samples.other_sleep_ns);
        if sampled > 0 && interval.used_storage {
            self.storage_makes_it_wait = uninterruptible * 2 > sampled;
        }
        match sampled {
            0 if interval.used_storage && self.storage_makes_it_wait => interval.asleep_ns,
            0 => 0,
            _ => share(interval.asleep_ns, uninterruptible, sampled),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_outweigh_a_write_beside_a_long_sleep() {
        let mut tracker = SleepSampler::default().add_thread(0, 0);
        let interval = SchedInterval { asleep_ns: 100, used_storage: true, ..SchedInterval::default() };
        assert_eq!(tracker.storage_wait_ns(&interval, 0), 100);
        tracker.samples.uninterruptible_ns.store(10, Relaxed);
        tracker.samples.other_sleep_ns.store(40, Relaxed);
        assert_eq!(tracker.storage_wait_ns(&interval, 0), 20);
        assert_eq!(tracker.storage_wait_ns(&interval, 0), 0);
    }
}
