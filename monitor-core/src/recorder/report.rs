//! What is being measured and what is not, for `status()` and the log.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use log_format::meta::Status;

use super::lifecycle::{BRIEFLY, flush_and_wait, start_if};
use super::requests::{Flush, Patience};
use super::state::{self, State};
use crate::settings::{Enabled, Scope, Threshold};

const STATUS_PATIENCE: Patience = Patience { stalled: BRIEFLY, in_all: BRIEFLY };

#[derive(Debug, Default)]
pub struct Report {
    pub enabled: bool,
    pub standby: bool,
    pub log_path: Option<PathBuf>,
    pub events: BTreeMap<String, String>,
    pub causes: BTreeMap<String, String>,
    pub notes: Vec<String>,
    pub dropped: u64,
}

/// The answer to `status()`. While monitoring is on it starts the log, so as to give its path.
pub fn report() -> Report {
    let started = start_if(State::is_enabled);
    if started.is_some() {
        flush_and_wait(Flush::Records, STATUS_PATIENCE);
    }
    let status = current_status();
    let state = state::lock();
    Report {
        enabled: state.is_enabled(),
        standby: state.settings.enabled == Enabled::Standby,
        log_path: state.recording.as_ref().and_then(|recording| recording.log_path()),
        events: status.events,
        causes: status.causes,
        notes: status.notes,
        dropped: state.recording.as_ref().map_or(0, |recording| recording.dropped()),
    }
}

pub(super) fn current_status() -> Status {
    let plan = state::lock().instruments.as_ref().map(|instruments| Arc::clone(&instruments.plan));
    let measured = plan.map(|plan| plan.status()).unwrap_or_default();
    let state = state::lock();
    let further =
        measured.notes.into_iter().chain(measured.warning).filter(|note| !state.notes.contains(note));
    Status {
        rank: state.rank.unwrap_or(-1),
        events: measured.events,
        causes: measured.causes,
        notes: state.notes.iter().cloned().chain(further).collect(),
        threshold_ns: match state.settings.threshold {
            Threshold::Nanoseconds(ns) => Some(ns),
            Threshold::Auto => None,
        },
        scope: if state.settings.scope == Scope::Process { "process" } else { "thread" }.into(),
    }
}
