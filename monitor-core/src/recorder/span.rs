//! One call of a coroutine: measured only while it runs, and `blocked` while it is suspended.

use log_format::record::Extras;
use log_format::{Measurement, Part, Parts};

use super::calls::{Entry, Token, enter_with};
use super::finished::Measured;
use super::handle::RegionHandle;
use super::site::Site;
use super::thread::with_thread;

pub struct Span {
    handle: RegionHandle,
    /// The slice that is running now.
    running: Option<Token>,
    sum: Option<Measured>,
    /// A slice could not be measured, so the sum would be too small.
    incomplete: bool,
}

impl Span {
    pub fn begin(site: &Site) -> Entry<Self> {
        let new = |handle| Self { handle, running: None, sum: None, incomplete: false };
        enter_with(|thread| new(RegionHandle::begin(thread, site, true)))
    }

    pub fn token(&self) -> Token {
        self.handle.token()
    }

    /// The slice must be suspended on the same thread.
    pub fn resume(&mut self) -> Entry<()> {
        self.suspend();
        enter_with(|thread| {
            let token = *self.running.insert(thread.begin_slice());
            thread.slots[token as usize].is_slice = true;
        })
    }

    /// Notes that the coroutine runs without [`Self::resume`] having opened a slice.
    pub fn runs_unmeasured(&mut self) {
        self.incomplete = true;
    }

    pub fn suspend(&mut self) {
        let Some(token) = self.running.take() else { return };
        let slice = with_thread(|thread| {
            if thread.table.is_inherited() || token as usize >= thread.slots.len() {
                return None;
            }
            let end_ns = thread.end(token);
            thread.slots[token as usize].is_slice = false;
            Some((thread.measure(token, end_ns)?, thread.active_plan.events))
        });
        match (&mut self.sum, slice) {
            (None, Some(first)) => self.sum = Some(first),
            (Some((sum, events)), Some((later, later_events))) if *events == later_events => add(sum, &later),
            _ => self.incomplete = true,
        }
    }

    pub fn finish(mut self, site: &Site, describe: impl FnOnce(&mut Extras, u64)) {
        self.suspend();
        let sum = self.sum.filter(|_| !self.incomplete);
        let measure = |duration_ns: u64| {
            let (mut measurement, events) = sum?;
            if let Some(parts) = &mut measurement.parts {
                fill_suspended_time(parts, duration_ns, site.device_wait);
            }
            Some((measurement, events))
        };
        self.handle.leave_with(site, measure, describe);
    }
}

pub(super) fn add(sum: &mut Measurement, later: &Measurement) {
    sum.counts.add(&later.counts);
    sum.parts = sum.parts.zip(later.parts).map(|(a, b)| Parts(Part::ALL.map(|part| a[part] + b[part])));
    let (sum, later) = (&mut sum.evidence, &later.evidence);
    sum.gc_generation = sum.gc_generation.max(later.gc_generation);
    sum.gc_tid = sum.gc_tid.max(later.gc_tid);
    sum.core = later.core.or(sum.core);
    sum.migrations = sum.migrations.saturating_add(later.migrations);
    sum.major_faults = sum.major_faults.saturating_add(later.major_faults);
    sum.read_bytes += later.read_bytes;
    sum.written_bytes += later.written_bytes;
    sum.quota_millicores = sum.quota_millicores.max(later.quota_millicores);
    sum.threads = sum.threads.max(later.threads);
}

pub(super) fn fill_suspended_time(parts: &mut Parts, duration_ns: u64, device_wait: bool) {
    parts[Part::Blocked] += duration_ns.saturating_sub(parts.total());
    if device_wait {
        for part in &Part::BY_PRECEDENCE[Part::Device.precedence() + 1..] {
            parts[Part::Device] += std::mem::take(&mut parts[*part]);
        }
    }
}
