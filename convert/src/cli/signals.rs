//! Signals as a command-line tool has them, even inside Python, which sets its own.

use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};

/// Files to remove if a signal ends the process. The strings are never freed.
static LEFTOVERS: [AtomicPtr<c_char>; 64] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 64];

/// Puts the handlers that it found back when it is dropped.
pub struct Signals(Vec<(Signal, SigAction)>);

impl Signals {
    /// An interrupt or a closed pipe ends the process quietly; a file-size limit is an error like a full disk.
    pub fn take_over() -> Self {
        let ending = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGPIPE];
        let mut found = Vec::new();
        for signal in ending.into_iter().chain([Signal::SIGXFSZ]) {
            let handler =
                if signal == Signal::SIGXFSZ { SigHandler::SigIgn } else { SigHandler::Handler(end) };
            let Some(before) = set(signal, &SigAction::new(handler, SaFlags::SA_RESETHAND, SigSet::empty()))
            else {
                continue;
            };
            // `nohup` and a shell's `&` ignore a signal on purpose; Python and Rust ignore SIGPIPE unasked.
            if matches!(before.handler(), SigHandler::SigIgn) && signal != Signal::SIGPIPE {
                set(signal, &before);
            }
            found.push((signal, before));
        }
        Self(found)
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            set(*signal, before);
        }
    }
}

pub(super) fn set(signal: Signal, action: &SigAction) -> Option<SigAction> {
    // SAFETY: the action ignores, was in place before, or is `end` or `interrupt::note`, which are async-signal-safe.
    unsafe { sigaction(signal, action) }.ok()
}

extern "C" fn end(number: c_int) {
    for path in LEFTOVERS.iter().map(|slot| slot.load(SeqCst)).filter(|path| !path.is_null()) {
        // SAFETY: a slot holds null or a C string that is never freed.
        unsafe { libc::unlink(path) };
    }
    // The default action is back, and takes the signal as soon as this returns.
    let _ = Signal::try_from(number).map(raise);
}

/// While this lives, a signal that ends the process removes a file first.
pub struct RemoveOnSignal(Option<&'static AtomicPtr<c_char>>);

impl RemoveOnSignal {
    pub fn new(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default().into_raw();
        Self(
            LEFTOVERS
                .iter()
                .find(|slot| slot.compare_exchange(std::ptr::null_mut(), path, SeqCst, SeqCst).is_ok()),
        )
    }
}

impl Drop for RemoveOnSignal {
    fn drop(&mut self) {
        if let Some(slot) = self.0 {
            slot.store(std::ptr::null_mut(), SeqCst);
        }
    }
}
