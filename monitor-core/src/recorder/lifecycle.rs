//! What the host calls outside regions: settings, the step, the rank, flushing and exit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::instruments::Instruments;
use super::recording::Recording;
use super::requests::{Flush, Patience};
pub use super::state::Identity;
use super::state::{self, STEP, State, warn};
use super::{background, fork};
use crate::settings::{Enabled, Settings};
use crate::sys::process::forks;

const FLUSH_PATIENCE: Patience =
    Patience { stalled: Duration::from_secs(5), in_all: Duration::from_secs(60) };
const EXIT_PATIENCE: Patience =
    Patience { stalled: Duration::from_millis(1500), in_all: Duration::from_secs(10) };
pub(super) const BRIEFLY: Duration = Duration::from_millis(500);

/// Reads the environment. `host_patrol` is then called on the background thread, ten times a second.
pub fn initialize(host_patrol: fn()) {
    let (settings, warnings) = Settings::from_environment();
    warnings.iter().for_each(|warning| warn(warning));
    fork::register();
    state::lock().host_patrol = Some(host_patrol);
    apply(settings);
}

/// Applies all of the settings, or none.
pub fn configure<'a>(changes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<(), String> {
    let mut settings = settings();
    changes.into_iter().try_for_each(|(key, value)| settings.set(key, value))?;
    apply(settings);
    Ok(())
}

fn apply(settings: Settings) {
    let before = self::settings();
    let moves = settings.log_dir() != before.log_dir() || settings.run_id != before.run_id;
    if moves {
        flush_and_wait(Flush::End, EXIT_PATIENCE);
    } else if settings.enabled == Enabled::Off {
        flush_and_wait(Flush::Totals, EXIT_PATIENCE);
    }
    let standby = settings.enabled == Enabled::Standby;
    let mut state = state::lock();
    if moves && state.recording.take().is_some() {
        state.names.reset_totals();
    }
    if moves || settings.enabled == Enabled::Off {
        state.control = Default::default();
    }
    state.settings = settings;
    state.publish();
    drop(state);
    background::reconcile();
    if standby {
        // A command that is given from now on must count as new.
        background::wait_until(BRIEFLY, || state::lock().control.has_started());
    }
}

pub fn settings() -> Settings {
    state::lock().settings.clone()
}

/// Adds one to the step, or sets it, and returns the new one.
pub fn step(number: Option<i64>) -> i64 {
    let state = state::lock();
    let step = number.unwrap_or(STEP.load(Relaxed).saturating_add(1));
    STEP.store(step, Relaxed);
    state.update_gate();
    step
}

pub fn current_step() -> i64 {
    STEP.load(Relaxed)
}

pub fn is_enabled() -> bool {
    state::lock().is_enabled()
}

/// Whether [`identify`] is due, and if so, whether the process is a forked child.
pub fn needs_identity() -> Option<bool> {
    let state = state::lock();
    (state.identity.is_none() && state.settings.enabled == Enabled::On).then(|| forks() > 0)
}

pub fn identify(identity: Identity, rank: Option<i64>) {
    let mut state = state::lock();
    state.rank = rank.or(state.rank);
    if state.identity.is_none() {
        // After a fork, the totals are still the parent's.
        state.names.reset_totals();
        state.identity = Some(identity);
    }
    state.publish();
}

pub fn rank() -> Option<i64> {
    state::lock().rank
}

/// Gives a process the rank that it got late, from `torch.distributed`. It is then no worker.
pub fn set_rank(rank: i64) {
    let mut state = state::lock();
    state.rank = Some(rank);
    state.identity.iter_mut().for_each(|identity| identity.worker = false);
    state.recording.iter().for_each(|recording| recording.set_rank(rank));
    state.publish();
}

/// Returns when all records and totals so far are in the log, or the log has stopped making progress.
pub fn flush() {
    flush_and_wait(Flush::Totals, FLUSH_PATIENCE);
}

/// Ends the log in good order. It may be called again, for what was recorded since.
pub fn shutdown() {
    let mut state = state::lock();
    if state.exiting && state.recording.as_ref().is_some_and(|recording| recording.is_stuck()) {
        return;
    }
    drop(state);
    if !flush_and_wait(Flush::End, EXIT_PATIENCE) {
        warn("a write to the log does not return in time, so its last records are lost; log to a local disk");
    }
    state = state::lock();
    state.exiting = true;
    state.publish();
}

pub(super) fn flush_and_wait(flush: Flush, patience: Patience) -> bool {
    let Some(recording) = state::lock().recording.clone() else { return true };
    background::reconcile();
    recording.flush(flush, patience)
}

pub(super) type Started = (Arc<Recording>, Arc<Instruments>);

/// Starts whatever is missing of the log, the instruments and the background thread, if `wanted` holds.
pub(super) fn start_if(wanted: fn(&State) -> bool) -> Option<Started> {
    let mut state = state::lock();
    let started = (wanted(&state) && state.identity.is_some()).then(|| {
        let known = (state.recording.is_some(), state.instruments.clone());
        let started = (Recording::of(&mut state), Instruments::of(&mut state));
        let unchanged = known.0 && known.1.is_some_and(|known| Arc::ptr_eq(&known, &started.1));
        (started, unchanged)
    });
    drop(state);
    background::reconcile();
    let (started, unchanged) = started?;
    if !unchanged {
        started.1.plan.status().warning.iter().for_each(|warning| warn(warning));
    }
    Some(started)
}
