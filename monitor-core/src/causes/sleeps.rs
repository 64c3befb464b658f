//! Tells waits for storage from other sleeps: the background thread samples each thread's state.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use super::scheduler::Stretch;
use crate::locks::unpoisoned;
use crate::sys::kernel_file::KernelFile;

/// The most threads that one patrol looks at.
const SAMPLES_PER_PATROL: usize = 8;
/// A thread that has done nothing for a long time is sampled at this fraction of that time.
const SAMPLES_PER_IDLE_TIME: u64 = 16;

#[derive(Default)]
pub struct SleepSampler {
    /// Apart from the others, so that a new thread never waits for a patrol.
    newcomers: Mutex<Vec<Sampled>>,
    threads: Mutex<Vec<Sampled>>,
}

struct Sampled {
    tid: u32,
    /// Goes with the thread, whether or not the patrol runs.
    tally: Weak<Tally>,
    sampled_at_ns: u64,
}

/// Each figure has one writer and is only a measurement, so relaxed access is enough.
#[derive(Default)]
struct Tally {
    stat: Mutex<Option<KernelFile>>,
    /// When the thread's present stretch began.
    since_ns: AtomicU64,
    /// The time for which the samples stand, by the state that they saw.
    uninterruptible_ns: AtomicU64,
    other_sleep_ns: AtomicU64,
}

impl SleepSampler {
    pub fn enrol(&self, tid: u32, now_ns: u64) -> Sleeper {
        let stat = KernelFile::of_thread(tid, "stat").ok().into();
        let tally = Arc::new(Tally { stat, since_ns: now_ns.into(), ..Tally::default() });
        let mut newcomers = unpoisoned(&self.newcomers);
        newcomers.retain(Sampled::is_alive);
        newcomers.push(Sampled { tid, tally: Arc::downgrade(&tally), sampled_at_ns: now_ns });
        Sleeper { tally, uninterruptible_ns: 0, other_sleep_ns: 0, storage_makes_it_wait: true }
    }

    pub fn patrol(&self, now_ns: u64) {
        let Ok(mut threads) = self.threads.try_lock() else { return };
        if let Ok(mut newcomers) = self.newcomers.try_lock() {
            threads.append(&mut newcomers);
        }
        threads.retain(Sampled::is_alive);
        let sampled = threads
            .iter_mut()
            .enumerate()
            .filter_map(|(index, thread)| thread.sample(now_ns).map(|()| index));
        // The next patrol goes on where this one had to stop.
        if let Some(last) = sampled.take(SAMPLES_PER_PATROL).last() {
            threads.rotate_left(last + 1);
        }
    }
}

impl Sampled {
    fn is_alive(&self) -> bool {
        self.tally.strong_count() > 0
    }

    /// None if no sample is due, or the thread has no descriptor for it.
    fn sample(&mut self, now_ns: u64) -> Option<()> {
        let tally = self.tally.upgrade()?;
        let stretch_ns = now_ns.saturating_sub(tally.since_ns.load(Relaxed));
        let unsampled_ns = now_ns.saturating_sub(self.sampled_at_ns).min(stretch_ns);
        if unsampled_ns < stretch_ns / SAMPLES_PER_IDLE_TIME {
            return None;
        }
        let mut stat = tally.stat.try_lock().ok()?;
        let mut buffer = [0; 64];
        match stat.as_ref()?.read(&mut buffer).map(state) {
            Some(Some(b'D')) => _ = tally.uninterruptible_ns.fetch_add(unsampled_ns, Relaxed),
            Some(Some(b'R') | None) => {}
            Some(Some(_)) => _ = tally.other_sleep_ns.fetch_add(unsampled_ns, Relaxed),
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

/// One thread's end of the sampling.
pub struct Sleeper {
    tally: Arc<Tally>,
    uninterruptible_ns: u64,
    other_sleep_ns: u64,
    /// What the samples last said of a stretch that used storage. It stands for those too short to be sampled.
    storage_makes_it_wait: bool,
}

impl Sleeper {
    /// How much of the sleep in the stretch that ends now was a wait for storage.
    pub fn storage_wait_ns(&mut self, stretch: &Stretch, now_ns: u64) -> u64 {
        self.tally.since_ns.store(now_ns, Relaxed);
        let growth = |seen: &mut u64, total: &AtomicU64| {
            let total = total.load(Relaxed);
            u128::from(total - std::mem::replace(seen, total))
        };
        let uninterruptible = growth(&mut self.uninterruptible_ns, &self.tally.uninterruptible_ns);
        let sampled = uninterruptible + growth(&mut self.other_sleep_ns, &self.tally.other_sleep_ns);
        if sampled > 0 && stretch.used_storage {
            self.storage_makes_it_wait = uninterruptible * 2 > sampled;
        }
        match sampled {
            0 if stretch.used_storage && self.storage_makes_it_wait => stretch.asleep_ns,
            0 => 0,
            _ => (u128::from(stretch.asleep_ns) * uninterruptible / sampled) as u64,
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
        let mut sleeper = SleepSampler::default().enrol(0, 0);
        let stretch = Stretch { asleep_ns: 100, used_storage: true, ..Stretch::default() };
        assert_eq!(sleeper.storage_wait_ns(&stretch, 0), 100);
        sleeper.tally.uninterruptible_ns.store(10, Relaxed);
        sleeper.tally.other_sleep_ns.store(40, Relaxed);
        assert_eq!(sleeper.storage_wait_ns(&stretch, 0), 20);
        assert_eq!(sleeper.storage_wait_ns(&stretch, 0), 0);
    }
}
