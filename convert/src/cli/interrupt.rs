//! Puts off the signals that end a command, for one that must tidy up first.

use std::ffi::c_int;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise};

use super::signals::set;

/// The number of the signal that came, or 0.
static PENDING: AtomicI32 = AtomicI32::new(0);

/// A signal that comes while this lives takes its course when this is dropped. A second one does so at once.
pub struct Deferred(Vec<(Signal, SigAction)>);

impl Deferred {
    pub fn new() -> Self {
        let noting = SigAction::new(SigHandler::Handler(note), SaFlags::SA_RESETHAND, SigSet::empty());
        let defer = |signal| {
            let before = set(signal, &noting)?;
            if matches!(before.handler(), SigHandler::SigIgn) {
                set(signal, &before);
            }
            Some((signal, before))
        };
        Self(
            [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT]
                .into_iter()
                .filter_map(defer)
                .collect(),
        )
    }

    pub fn has_come(&self) -> bool {
        PENDING.load(SeqCst) != 0
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            set(*signal, before);
        }
        let _ = Signal::try_from(PENDING.swap(0, SeqCst)).map(raise);
    }
}

extern "C" fn note(number: c_int) {
    PENDING.store(number, SeqCst);
}
