//! Entering and leaving regions. An ordinary call takes no lock and allocates nothing here.

use std::sync::Arc;

use super::lifecycle::start_if;
use super::open_table::OpenTable;
use super::site::Site;
use super::state::{self, State};
use super::thread::{THREAD, ThreadState, with_thread};
use crate::causes::{Part, Parts};
use crate::log::record::Extras;
use crate::log::writer::Call;
use crate::meter::Measurement;
use crate::settings::Threshold;
use crate::totals::Turn;

/// An open region, good only on the thread that entered it.
pub type Token = u32;

pub enum Entry<T> {
    Off,
    Open(T),
    /// The host must call [`prepare_thread`] and try again.
    Unprepared,
}

#[inline(always)]
pub fn enter(site: &Site) -> Entry<Token> {
    enter_with(|thread| thread.begin(site))
}

#[inline(always)]
pub(super) fn enter_with<T>(begin: impl FnOnce(&mut ThreadState) -> T) -> Entry<T> {
    let gate = state::gate();
    if !state::is_open(gate) {
        return Entry::Off;
    }
    with_thread(|thread| (thread.gate == gate).then(|| begin(thread))).map_or(Entry::Unprepared, Entry::Open)
}

/// Ends a region. `describe` runs only if the call is recorded, after it has been measured, and is given
/// the call's end time. It may run the job's code.
#[inline(always)]
pub fn leave(site: &Site, token: Token, describe: impl FnOnce(&mut Extras, u64)) {
    let ended = with_thread(|thread| {
        let slot = thread.slots.get(token as usize)?;
        let (start_ns, step) = (slot.start_ns, slot.step);
        if !slot.function.is_some_and(|function| std::ptr::eq(function, site.function)) {
            return None;
        }
        let stale = thread.gate != state::gate();
        if stale && thread.table.is_inherited() {
            return None;
        }
        let end_ns = thread.end(token);
        Some(Ended::count(site, thread.threshold, start_ns, end_ns, step, stale)).filter(Ended::needs_more)
    });
    if let Some(ended) = ended {
        let measured =
            ended.is_wanted().then(|| with_thread(|thread| ended.measure(thread, token))).flatten();
        ended.submit(site, None, measured, false, describe);
    }
}

/// The token of the newest open region if it is `site`'s, for an entry whose token the host lost.
pub fn interrupted_token(site: &Site) -> Option<Token> {
    with_thread(|thread| {
        let open = thread
            .slots
            .iter()
            .zip(0..)
            .filter_map(|(slot, token)| Some((slot.start_ns, slot.function?, token)));
        let (_, function, token) = open.max_by_key(|(start_ns, ..)| *start_ns)?;
        std::ptr::eq(function, site.function).then_some(token)
    })
}

/// A measurement, and the events that its counts stand for.
pub(super) type Measured = (Measurement, &'static [String]);

/// A call that is in its function's totals.
pub(super) struct Ended {
    start_ns: u64,
    pub duration_ns: u64,
    step: i64,
    turn: Turn,
    recorded: bool,
    stale: bool,
}

impl Ended {
    #[inline(always)]
    fn count(site: &Site, usual: Threshold, start_ns: u64, end_ns: u64, step: i64, stale: bool) -> Self {
        let duration_ns = end_ns.saturating_sub(start_ns);
        let threshold_ns = match site.threshold.unwrap_or(usual) {
            Threshold::Nanoseconds(ns) => ns,
            Threshold::Auto => site.function.auto_threshold_ns(),
        };
        let turn = site.function.add(duration_ns);
        Self { start_ns, duration_ns, step, turn, recorded: duration_ns >= threshold_ns, stale }
    }

    #[inline(always)]
    fn is_wanted(&self) -> bool {
        self.recorded || self.turn == Turn::Sampled
    }

    #[inline(always)]
    fn needs_more(&self) -> bool {
        self.is_wanted() || self.stale
    }

    #[inline(always)]
    fn measure(&self, thread: &mut ThreadState, token: Token) -> Option<Measured> {
        Some((thread.measure(token, self.start_ns + self.duration_ns)?, thread.instruments.events))
    }

    /// `origin` is the thread on which the call began, if that may be another one.
    #[inline(never)]
    pub fn submit(
        &self,
        site: &Site,
        origin: Option<&OpenTable>,
        measured: Option<Measured>,
        asynchronous: bool,
        describe: impl FnOnce(&mut Extras, u64),
    ) {
        if self.stale {
            // After a fork, this may be the only chance to bring the background thread back.
            super::background::reconcile();
        }
        let sampled = self.turn == Turn::Sampled;
        if !self.recorded && !sampled {
            return;
        }
        let mut extras = Extras::default();
        if self.recorded {
            describe(&mut extras, self.start_ns + self.duration_ns);
            site.function.add_recorded();
        }
        let (measurement, events) = measured.unwrap_or_default();
        let call = |origin: &OpenTable, extras: Extras| Call {
            function: site.function,
            name: site.name.clone(),
            process_name: site.process_name.as_ref().unwrap_or(&origin.process_name).clone(),
            thread_name: origin.thread_name.clone(),
            tid: origin.tid,
            start_ns: self.start_ns,
            duration_ns: self.duration_ns,
            step: self.step,
            recorded: self.recorded,
            sampled,
            automatic: site.threshold.is_some_and(|threshold| threshold == Threshold::Auto),
            first: self.turn == Turn::First,
            asynchronous,
            events,
            measurement,
            extras,
        };
        let submitted = with_thread(|thread| {
            (thread.gate == state::gate()).then(|| {
                let call = call(origin.unwrap_or(&thread.table), std::mem::take(&mut extras));
                thread.recording.submit(call, thread.writes_directly);
            })
        });
        if submitted.is_none() {
            let table = with_thread(|thread| Some(Arc::clone(&thread.table)));
            let state = state::lock();
            let (recording, directly) =
                (state.recording.clone(), state.writes_directly() || !state.wants_background());
            drop(state);
            if let (Some(recording), Some(origin)) = (recording, origin.or(table.as_deref())) {
                recording.submit(call(origin, extras), directly);
            }
        }
    }
}

/// An open region that may end on any thread. Dropping it forgets the region.
pub struct Ticket {
    /// `None` once the region has ended.
    table: Option<Arc<OpenTable>>,
    token: Token,
    start_ns: u64,
    step: i64,
    threshold: Threshold,
    suspendable: bool,
}

/// Enters a region that may end on another thread. A `suspendable` one is timed but not measured, since
/// what its thread does meanwhile is not its own doing.
#[inline]
pub fn enter_anywhere(site: &Site, suspendable: bool) -> Entry<Ticket> {
    enter_with(|thread| {
        let table = Some(Arc::clone(&thread.table));
        let token = if suspendable { thread.begin_suspendable(site) } else { thread.begin(site) };
        let slot = &thread.slots[token as usize];
        Ticket {
            table,
            token,
            start_ns: slot.start_ns,
            step: slot.step,
            threshold: thread.threshold,
            suspendable,
        }
    })
}

impl Ticket {
    #[inline]
    pub fn token(&self) -> Token {
        self.token
    }

    /// Whether the region was entered on this thread.
    #[inline]
    pub fn is_here(&self) -> bool {
        with_thread(|thread| self.table.as_ref().map(|table| Arc::ptr_eq(table, &thread.table))) == Some(true)
    }

    /// Like [`leave`]. A region that ends on another thread has its time, and no counts.
    #[inline]
    pub fn leave(mut self, site: &Site, describe: impl FnOnce(&mut Extras, u64)) {
        if !self.suspendable && self.is_here() {
            self.table = None;
            return leave(site, self.token, describe);
        }
        let all_device = |duration_ns| {
            let mut parts = Parts::default();
            parts[Part::Device] = duration_ns;
            site.device_wait.then(|| (Measurement { parts: Some(parts), ..Measurement::default() }, &[][..]))
        };
        self.leave_with(site, all_device, describe);
    }

    /// `measure` is given the call's duration.
    pub(super) fn leave_with(
        mut self,
        site: &Site,
        measure: impl FnOnce(u64) -> Option<Measured>,
        describe: impl FnOnce(&mut Extras, u64),
    ) {
        let Some(table) = self.table.take().filter(|table| !table.is_inherited()) else { return };
        let here = with_thread(|thread| Arc::ptr_eq(&table, &thread.table).then(|| thread.end(self.token)));
        let end_ns = here.unwrap_or_else(|| {
            give_back(&table, self.token, site.device_wait);
            crate::clock::raw_ns()
        });
        let ended = Ended::count(site, self.threshold, self.start_ns, end_ns, self.step, false);
        if ended.is_wanted() {
            ended.submit(site, Some(&table), measure(ended.duration_ns), true, describe);
        }
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if let Some(table) = self.table.take().filter(|table| !table.is_inherited()) {
            give_back(&table, self.token, !self.suspendable);
        }
    }
}

fn give_back(table: &OpenTable, token: Token, urgently: bool) {
    table.give_back(token);
    if urgently {
        // Its thread counts as waiting for the device until it takes the slot back.
        state::lock().publish();
    }
}

/// Whether [`prepare_thread`] can do without the thread's name.
pub fn thread_has_name() -> bool {
    with_thread(|thread| Some(!thread.table.is_inherited())) == Some(true)
}

/// Does all set-up that this thread's next region needs, and returns whether that region is monitored.
pub fn prepare_thread(thread_name: &str) -> bool {
    let Some(started) = start_if(State::is_recording) else { return false };
    let process_name = crate::sys::process::kernel_thread_name();
    let prepare = |slot: &mut Option<Box<ThreadState>>| {
        let mut state = state::lock();
        // If anything changed after the start, the thread stays stale and comes back here.
        let current = state.is_recording() && started.0.is_current(&state) && started.1.is_current(&state);
        let gate = if current { state::gate() } else { 0 };
        let (threshold, writes_directly) = (state.settings.threshold, state.writes_directly());
        let is_new = slot.as_ref().is_none_or(|thread| thread.table.is_inherited());
        let names = is_new.then(|| (state.names.label(thread_name), state.names.label(&process_name)));
        drop(state);

        match writes_directly {
            // Opens the log, which an inner region's record would otherwise do on the outer one's time.
            true if is_new => started.0.serve_unless_stuck(),
            true => {}
            false => started.0.make_queue(),
        }
        if let Some((thread_name, process_name)) = names {
            let table = OpenTable::new(nix::unistd::gettid().as_raw() as u32, thread_name, process_name);
            let mut thread = Box::new(ThreadState::new(table, started.clone()));
            slot.iter_mut().for_each(|parent| thread.reserve_slots_of(parent));
            *slot = Some(thread);
        }
        let thread = slot.as_mut()?;
        thread.renew(started);
        (thread.gate, thread.threshold, thread.writes_directly) = (gate, threshold, writes_directly);
        Some(())
    };
    THREAD.try_with(|slot| prepare(&mut *slot.try_borrow_mut().ok()?)).ok().flatten().is_some()
}
