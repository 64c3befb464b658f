//! What is being measured and what is not, for `status()`.

use std::path::PathBuf;

use log_format::meta::Status;

use super::lifecycle::{SHORT_TIMEOUT, flush_and_wait, start_if};
use super::requests::{Flush, Timeout};
use super::snapshot::current_status;
use super::state::{self, State};
use crate::settings::Enabled;

const STATUS_TIMEOUT: Timeout = Timeout { stalled: SHORT_TIMEOUT, in_all: SHORT_TIMEOUT };

#[derive(Debug, Default)]
pub struct StatusReport {
    pub enabled: bool,
    pub standby: bool,
    pub log_path: Option<PathBuf>,
    pub status: Status,
    pub dropped: u64,
}

/// The answer to `status()`. While monitoring is on it starts the log, so as to give its path.
pub fn report() -> StatusReport {
    if start_if(State::is_enabled).is_some() {
        flush_and_wait(Flush::Records, STATUS_TIMEOUT);
    }
    let status = current_status();
    let state = state::lock();
    StatusReport {
        enabled: state.is_enabled(),
        standby: state.settings.enabled == Enabled::Standby,
        log_path: state.recording.as_ref().and_then(|recording| recording.log_path()),
        status,
        dropped: state.recording.as_ref().map_or(0, |recording| recording.dropped()),
    }
}
