//! The one background thread. It is native, blocks all signals and never calls the host's interpreter.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::time::{Duration, Instant};

use super::commands::CommandReader;
use super::guard::guarded;
use super::state::{self, warn};
use crate::sys::thread::OwnThread;

const TICK: Duration = Duration::from_millis(10);
const SLOW_TICK: Duration = Duration::from_millis(100);
const CONTROL_TICK: Duration = Duration::from_millis(250);
/// How long a fork waits for the thread to stop.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);

const RUNNING: u8 = 0;
const ASKED_TO_STOP: u8 = 1;
const STOPPED: u8 = 2;

/// Shared with the thread. Both sides leave `ASKED_TO_STOP` by compare-and-swap, so they agree on whether it stops.
#[derive(Default)]
struct ThreadControl {
    phase: AtomicU8,
    /// It did not stop when asked, and has not come round since: it is in a write that blocks.
    /// A stale value only costs or spares one wait, so relaxed access is enough.
    stuck: AtomicBool,
}

#[derive(Default)]
pub(super) struct Background {
    running: Option<(OwnThread, Arc<ThreadControl>)>,
    /// A fork is under way, during which the thread must not come back.
    pub paused_for_fork: bool,
    failed: bool,
}

impl Background {
    pub fn should_start(&self) -> bool {
        !self.failed && self.running.as_ref().is_none_or(|(_, shared)| shared.phase.load(SeqCst) == STOPPED)
    }

    pub fn cannot_start(&self) -> bool {
        self.failed
    }
}

/// Starts or stops the thread, as the state wants.
pub(super) fn reconcile() {
    let mut state = state::lock();
    if !state.wants_background() {
        drop(state);
        return stop();
    }
    if state.background.should_start() && !state.background.paused_for_fork {
        match spawn() {
            Ok(running) => state.background.running = Some(running),
            Err(error) => {
                state.background.failed = true;
                state.publish();
                drop(state);
                return warn(&format!(
                    "cannot start the background thread ({error}), so records are written at once and hangs go \
                     unseen; raise the limit on threads (ulimit -u, pids.max)"
                ));
            }
        }
    }
    state.update_gate();
}

/// Returns false if there is no thread to wake.
pub(super) fn wake() -> bool {
    let state = state::lock();
    let running = state.background.running.as_ref().filter(|_| !state.background.should_start());
    running.inspect(|(thread, _)| thread.unpark()).is_some()
}

/// Waits, for a bounded time, until the kernel no longer lists the thread.
pub(super) fn stop() {
    let Some((thread, shared)) = state::lock().background.running.clone() else { return };
    if shared.stuck.load(Relaxed)
        || shared.phase.compare_exchange(RUNNING, ASKED_TO_STOP, SeqCst, SeqCst).is_err()
    {
        return;
    }
    thread.unpark();
    wait_until(STOP_TIMEOUT, || thread.is_gone());
    if shared.phase.compare_exchange(ASKED_TO_STOP, RUNNING, SeqCst, SeqCst).is_ok() {
        shared.stuck.store(true, Relaxed);
    }
    state::lock().publish();
}

pub(super) fn wait_until(timeout: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() && start.elapsed() < timeout {
        std::thread::sleep(Duration::from_micros(50));
    }
}

fn spawn() -> std::io::Result<(OwnThread, Arc<ThreadControl>)> {
    let shared = Arc::new(ThreadControl::default());
    let own = Arc::clone(&shared);
    let thread = OwnThread::spawn("funcmon", move || {
        guarded(|| run(&own));
        own.phase.store(STOPPED, SeqCst);
    })?;
    Ok((thread, shared))
}

fn run(shared: &ThreadControl) {
    let mut control = CommandReader::default();
    let mut last_control: Option<Instant> = None;
    let mut last_slow_tick = Instant::now();
    loop {
        // Only a round that began after the request has written all that was queued before it.
        let is_last = shared.phase.load(SeqCst) == ASKED_TO_STOP;
        let state = state::lock();
        let (recording, active_plan) = (state.recording.clone(), state.active_plan.clone());
        let (enabled, host_poll) = (state.is_enabled(), state.host_poll);
        let control_is_new = !state.control.has_started();
        drop(state);

        if control_is_new || last_control.is_none_or(|last| last.elapsed() >= CONTROL_TICK) {
            last_control = Some(Instant::now());
            control.poll();
        }
        active_plan.iter().filter(|_| enabled).for_each(|active_plan| active_plan.plan.poll());
        recording.iter().for_each(|recording| recording.serve());
        if enabled && last_slow_tick.elapsed() >= SLOW_TICK {
            last_slow_tick = Instant::now();
            host_poll.iter().for_each(|poll| poll());
        }

        shared.stuck.store(false, Relaxed);
        if is_last && shared.phase.compare_exchange(ASKED_TO_STOP, STOPPED, SeqCst, SeqCst).is_ok() {
            return;
        }
        if !recording.is_some_and(|recording| recording.has_backlog()) {
            std::thread::park_timeout(if enabled { TICK } else { SLOW_TICK });
        }
    }
}
