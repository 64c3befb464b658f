//! Tells a thread's waits for storage from its other sleeps, by what the sampler saw of them.

use std::sync::Arc;

use super::accounts::share;
use super::scheduler::SchedInterval;
use super::thread_view::ThreadView;

pub struct SleepTracker {
    view: Arc<ThreadView>,
    /// The view's totals when the interval began.
    seen_ns: (u64, u64),
    /// What the samples last said of an interval that used storage. It stands for those too short to be sampled.
    storage_makes_it_wait: bool,
}

impl SleepTracker {
    pub fn new(view: &Arc<ThreadView>) -> Self {
        Self { seen_ns: view.sampled_sleep_ns(), view: Arc::clone(view), storage_makes_it_wait: true }
    }

    /// How much of the sleep in the interval that ends now was a wait for storage.
    pub fn storage_wait_ns(&mut self, interval: &SchedInterval, now_ns: u64) -> u64 {
        self.view.begin_interval(now_ns);
        let before_ns = std::mem::replace(&mut self.seen_ns, self.view.sampled_sleep_ns());
        let storage_ns = self.seen_ns.0 - before_ns.0;
        let sampled_ns = storage_ns + self.seen_ns.1 - before_ns.1;
        if sampled_ns > 0 && interval.used_storage {
            self.storage_makes_it_wait = storage_ns * 2 > sampled_ns;
        }
        match sampled_ns {
            0 if interval.used_storage && self.storage_makes_it_wait => interval.asleep_ns,
            _ => share(interval.asleep_ns, storage_ns, sampled_ns),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_outweigh_a_write_beside_a_long_sleep() {
        let view = Arc::default();
        let mut tracker = SleepTracker::new(&view);
        let interval = SchedInterval { asleep_ns: 100, used_storage: true, ..SchedInterval::default() };
        assert_eq!(tracker.storage_wait_ns(&interval, 0), 100);
        view.add_sampled_sleep(true, 10, 10);
        view.add_sampled_sleep(false, 40, 50);
        assert_eq!(tracker.storage_wait_ns(&interval, 50), 20);
        assert_eq!(tracker.storage_wait_ns(&interval, 50), 0);
    }
}
