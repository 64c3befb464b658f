//! Tells waits for storage from other sleeps: the background thread samples each thread's state.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use super::scheduler::SchedInterval;
use crate::locks::unpoisoned;
use crate::sys::kernel_file::KernelFile;

/// The most threads that one poll looks at.
const SAMPLES_PER_POLL: usize = 8;
/// A thread that has done nothing for a long time is sampled at this fraction of that time.
const SAMPLES_PER_IDLE_TIME: u64 = 16;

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
}

/// Each figure has one writer and is only a measurement, so relaxed access is enough.
#[derive(Default)]
struct SleepSamples {
    stat: Mutex<Option<KernelFile>>,
    /// When the thread's present interval began.
    since_ns: AtomicU64,
    /// The time for which the samples stand, by the state that they saw.
    uninterruptible_ns: AtomicU64,
    other_sleep_ns: AtomicU64,
}

impl SleepSampler {
    pub fn add_thread(&self, tid: u32, now_ns: u64) -> SleepTracker {
        let stat = KernelFile::of_thread(tid, "stat").ok().into();
        let samples = Arc::new(SleepSamples { stat, since_ns: now_ns.into(), ..SleepSamples::default() });
        let mut new_threads = unpoisoned(&self.new_threads);
        new_threads.retain(SampledThread::is_alive);
        new_threads.push(SampledThread { tid, samples: Arc::downgrade(&samples), sampled_at_ns: now_ns });
        SleepTracker { samples, uninterruptible_ns: 0, other_sleep_ns: 0, storage_makes_it_wait: true }
    }

    pub fn poll(&self, now_ns: u64) {
        let Ok(mut threads) = self.threads.try_lock() else { return };
        if let Ok(mut new_threads) = self.new_threads.try_lock() {
            threads.append(&mut new_threads);
        }
        threads.retain(SampledThread::is_alive);
        let sampled = threads
            .iter_mut()
            .enumerate()
            .filter_map(|(index, thread)| thread.sample(now_ns).map(|()| index));
        // The next poll goes on where this one had to stop.
        if let Some(last) = sampled.take(SAMPLES_PER_POLL).last() {
            threads.rotate_left(last + 1);
        }
    }
}

impl SampledThread {
    fn is_alive(&self) -> bool {
        self.samples.strong_count() > 0
    }

    /// None if no sample is due, or the thread has no descriptor for it.
    fn sample(&mut self, now_ns: u64) -> Option<()> {
        let samples = self.samples.upgrade()?;
        let interval_ns = now_ns.saturating_sub(samples.since_ns.load(Relaxed));
        let unsampled_ns = now_ns.saturating_sub(self.sampled_at_ns).min(interval_ns);
        if unsampled_ns < interval_ns / SAMPLES_PER_IDLE_TIME {
            return None;
        }
        let mut stat = samples.stat.try_lock().ok()?;
        let mut buffer = [0; 64];
        match stat.as_ref()?.read(&mut buffer).map(state) {
            Some(Some(b'D')) => _ = samples.uninterruptible_ns.fetch_add(unsampled_ns, Relaxed),
            Some(Some(b'R') | None) => {}
            Some(Some(_)) => _ = samples.other_sleep_ns.fetch_add(unsampled_ns, Relaxed),
            None => *stat = KernelFile::of_thread(self.tid, "stat").ok(),
        }
        self.sampled_at_ns = now_ns;
        Some(())
    }
}

/// The letter after the thread's name, which may hold any byte.
fn state(stat: &[u8]) -> Option<u8> {
    stat.get(memchr::memrchr(b')', stat)? + 2).copied()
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
            u128::from(total - std::mem::replace(seen, total))
        };
        let uninterruptible = growth(&mut self.uninterruptible_ns, &self.samples.uninterruptible_ns);
        let sampled = uninterruptible + growth(&mut self.other_sleep_ns, &self.samples.other_sleep_ns);
        if sampled > 0 && interval.used_storage {
            self.storage_makes_it_wait = uninterruptible * 2 > sampled;
        }
        match sampled {
            0 if interval.used_storage && self.storage_makes_it_wait => interval.asleep_ns,
            0 => 0,
            _ => (u128::from(interval.asleep_ns) * uninterruptible / sampled) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_name_cannot_pass_for_its_state() {
        assert_eq!(state(b"12 (a) D (\xff) S 1 12 12 0"), Some(b'S'));
        assert_eq!(state(b""), None);
    }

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
