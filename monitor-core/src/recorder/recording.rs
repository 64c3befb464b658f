//! One process's log while it is being made: the queue that leads to it, and who writes it when.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

use log_format::meta::OpenRegion;
use log_format::record::decoded_name;

use super::background;
use super::open_table::OpenTable;
use super::requests::{Flush, Requests, Timeout};
use super::state::{self, STEP, State, warn};
use super::status::current_status;
use crate::locks::unpoisoned;
use crate::settings::{Enabled, Threshold};
use crate::totals::StepTotals;
use crate::writer::{Forced, Item, Queue, Snapshot, Writer, describe_process};

/// The atomics are plain figures that publish nothing else.
pub(crate) struct Recording {
    pub step_totals: Arc<StepTotals>,
    queue: Queue,
    writer: Mutex<Writer>,
    threads: Mutex<Vec<Weak<OpenTable>>>,
    requests: Requests,
    /// The writer's progress.
    batches: Arc<AtomicU64>,
    rank: AtomicI64,
    /// The writer's count of lost records, where it can be read while a write blocks.
    lost: AtomicU64,
    /// A wait for the writer has run out, and the writer has not come back since.
    stuck: AtomicBool,
}

impl Recording {
    pub fn of(state: &mut State) -> Arc<Self> {
        if let Some(recording) = &state.recording {
            return Arc::clone(recording);
        }
        let identity = state.identity.clone().unwrap_or_default();
        let header = describe_process(state.settings.run_id.clone(), identity.environment);
        let writer = Writer::new(header, &state.settings);
        let recording = Self {
            step_totals: Arc::default(),
            queue: Queue::default(),
            batches: Arc::clone(&writer.batches),
            writer: Mutex::new(writer),
            threads: Mutex::default(),
            requests: Requests::default(),
            rank: AtomicI64::new(state.rank.unwrap_or(-1)),
            lost: AtomicU64::new(0),
            stuck: AtomicBool::new(false),
        };
        Arc::clone(state.recording.insert(Arc::new(recording)))
    }

    pub fn is_current(self: &Arc<Self>, state: &State) -> bool {
        state.recording.as_ref().is_some_and(|current| Arc::ptr_eq(current, self))
    }

    pub fn make_queue(&self) {
        self.queue.allocate();
    }

    pub fn set_rank(&self, rank: i64) {
        self.rank.store(rank, Relaxed);
    }

    pub fn add_thread(&self, table: &Arc<OpenTable>) {
        let mut threads = unpoisoned(&self.threads);
        threads.retain(|thread| thread.strong_count() > 0);
        threads.push(Arc::downgrade(table));
    }

    #[inline(always)]
    pub fn submit(&self, item: Item, directly: bool) {
        if directly && !self.is_stuck() {
            self.write_now(&item);
        } else if self.queue.push(item) {
            background::wake();
        }
    }

    #[inline(never)]
    fn write_now(&self, item: &Item) {
        if !matches!(item, Item::Call(call) if !call.recorded) {
            self.write(&mut unpoisoned(&self.writer), Some(item), None);
        } else if let Ok(mut writer) = self.writer.try_lock() {
            // A sample alone is worth no wait.
            writer.add(item, self.rank.load(Relaxed));
        }
    }

    /// Writes what is queued, what is due, and what has been asked for.
    pub fn serve(&self) {
        self.serve_with(&mut unpoisoned(&self.writer));
    }

    pub fn serve_unless_stuck(&self) {
        if !self.is_stuck() {
            self.serve();
        }
    }

    fn serve_with(&self, writer: &mut Writer) {
        let (request, flush) = self.requests.take().unzip();
        self.write(writer, None, flush);
        self.stuck.store(false, Relaxed);
        request.into_iter().for_each(|request| self.requests.mark_served(request, writer.path()));
    }

    fn write(&self, writer: &mut Writer, last: Option<&Item>, flush: Option<Flush>) {
        let due = Forced {
            everything: flush.is_some(),
            totals: flush >= Some(Flush::Totals),
            end: flush == Some(Flush::End),
            while_off: flush.is_some() && state::lock().settings.enabled == Enabled::Off,
        };
        writer.write(&self.queue, last, self.rank.load(Relaxed), due, &|known| self.snapshot(known));
        self.lost.store(writer.lost(), Relaxed);
        writer.take_warning().iter().for_each(|warning| warn(warning));
    }

    /// `known` functions are left out: the writer has them.
    fn snapshot(&self, known: usize) -> Snapshot {
        let at_ns = crate::clock::raw_ns();
        let threads: Vec<_> = unpoisoned(&self.threads).iter().filter_map(Weak::upgrade).collect();
        let limit_ns = at_ns.saturating_sub(state::lock().settings.hang_ns);
        let hung =
            threads.iter().flat_map(|thread| thread.opened_before(limit_ns).map(move |open| (thread, open)));
        let mut hung: Vec<_> = hung.collect();
        hung.sort_unstable_by_key(|(thread, open)| (thread.tid, open.start_ns));

        let state = state::lock();
        let functions = state.names.functions();
        let open = hung.into_iter().map(|(thread, open)| OpenRegion {
            function: functions[open.function as usize].name.to_string(),
            tid: thread.tid,
            thread: decoded_name(&thread.thread_name),
            start_ns: open.start_ns,
            step: open.step,
        });
        Snapshot {
            at_ns,
            open: open.collect(),
            loop_position: state
                .loop_thread
                .as_ref()
                .map(|thread| thread.position(STEP.load(Relaxed), at_ns, limit_ns)),
            step_totals: Arc::clone(&self.step_totals),
            exception: state.exception.clone(),
            new_functions: functions[known..].to_vec(),
            worker: state.is_worker(),
            automatic: state.settings.threshold == Threshold::Auto,
            max_log_bytes: state.settings.max_log_bytes,
            status: current_status,
        }
    }

    pub fn has_backlog(&self) -> bool {
        self.queue.has_backlog()
    }

    /// Returns whether the log was flushed in time.
    pub(super) fn flush(&self, flush: Flush, timeout: Timeout) -> bool {
        let request = self.requests.make(flush);
        if !background::wake()
            && let Ok(mut writer) = self.writer.try_lock()
        {
            self.serve_with(&mut writer);
        }
        let served = self.requests.wait_for(request, timeout, || self.batches.load(Relaxed));
        self.stuck.store(!served, Relaxed);
        served
    }

    pub fn is_stuck(&self) -> bool {
        self.stuck.load(Relaxed)
    }

    pub fn log_path(&self) -> Option<PathBuf> {
        self.requests.log_path()
    }

    pub fn dropped(&self) -> u64 {
        self.queue.dropped() + self.lost.load(Relaxed)
    }
}
