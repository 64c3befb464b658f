//! Answers `funcmon dump`. The sampler reads the stacks, and a short-lived thread writes them, as that may block.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use super::guard::guarded;
use super::state::{self, warn};
use crate::dump_request::{self, Answer, Refusal, Sender};
use crate::run_id::variable;
use crate::stacks;
use crate::sys::process::forks;
use crate::sys::thread::OwnThread;

/// A disk that does not answer must not gather threads.
const MOST_THREADS: usize = 4;

/// Says what the host knows of the process from the start. On standby it is never asked again.
pub fn introduce(environment: BTreeMap<String, String>, rank: Option<i64>) {
    let world_size = variable("WORLD_SIZE").and_then(|text| text.trim().parse().ok());
    state::lock().introduction = Sender { rank, world_size, environment, ..Sender::default() };
}

/// Answers the commands with these ids.
pub(super) fn give<'a>(log_folder: &Path, ids: impl Iterator<Item = &'a str>) {
    let folders = Vec::from_iter(ids.filter_map(|id| dump_request::folder_of(log_folder, id)));
    if folders.is_empty() {
        return;
    }
    let answer = answer();
    let write = move || {
        let errors = folders.iter().filter_map(|folder| dump_request::write(folder, &answer).err());
        // The folder goes when the command stops waiting.
        errors
            .filter(|error| !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle))
            .for_each(|error| {
                warn(&format!(
                    "cannot answer `funcmon dump` ({error}); check that the log folder can be written"
                ));
            });
    };
    let mut state = state::lock();
    let answering = &mut state.threads.answering;
    answering.retain(|(thread, _)| !thread.is_gone());
    if answering.len() >= MOST_THREADS {
        return;
    }
    let spawned = OwnThread::spawn("funcmon-dump", || _ = guarded(write));
    let spawned = spawned.map(|thread| answering.push((thread, false)));
    drop(state);
    if let Err(error) = spawned {
        warn(&format!(
            "cannot start a thread to answer `funcmon dump` ({error}); raise the limit on threads (ulimit -u, pids.max)"
        ));
    }
}

fn answer() -> Answer {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let state = state::lock();
    let sender = Sender {
        host,
        pid: std::process::id(),
        rank: state.rank.or(state.introduction.rank),
        worker: state.identity.as_ref().map_or(forks() > 0, |identity| identity.worker),
        ..state.introduction.clone()
    };
    let wanted = state.settings.stacks.then_some(()).ok_or(Refusal::SwitchedOff);
    drop(state);
    let source = wanted.and_then(|()| stacks::open_source().ok_or(Refusal::Unreadable));
    Answer { sender, dump: source.map(|mut source| stacks::dump(&mut *source)) }
}
