//! Pairs each exit of a with-block with its entry. One object may be open several times at once: nested, or on
//! several threads, tasks or greenlets.

use std::cell::RefCell;

use monitor_core::recorder::RegionHandle;
use pyo3::prelude::*;
use pyo3::{ffi, intern};

pub struct OpenEntry {
    /// `None` if monitoring was off.
    pub handle: Option<RegionHandle>,
    thread: libc::pthread_t,
    /// The generator, coroutine or greenlet that entered. Finding it is slow, so the first entry does without.
    task: Option<usize>,
}

impl OpenEntry {
    pub fn is_on_this_thread(&self) -> bool {
        self.thread == this_thread()
    }
}

/// Where the `with` statement stands, as seen from the running Python frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Block {
    InThisFrame,
    /// The running frame is a method of a context manager that is written in Python.
    InCaller,
}

#[derive(Default)]
pub struct OpenEntries {
    first: RefCell<Option<OpenEntry>>,
    later: RefCell<Vec<OpenEntry>>,
}

// SAFETY: the cells are reached only through methods that take the GIL's token, no Python code runs while one
// is borrowed, and the module refuses to be built for an interpreter without a GIL.
unsafe impl Sync for OpenEntries {}

impl OpenEntries {
    #[inline(always)]
    pub fn add(&self, py: Python<'_>, block: Block, handle: Option<RegionHandle>) {
        let thread = this_thread();
        if self.first.borrow().is_none() && self.later.borrow().is_empty() {
            self.first.replace(Some(OpenEntry { handle, thread, task: None }));
        } else {
            let task = task_of(py, block);
            self.later.borrow_mut().push(OpenEntry { handle, thread, task });
        }
    }

    #[inline(always)]
    pub fn take(&self, py: Python<'_>, block: Block) -> Option<OpenEntry> {
        if self.later.borrow().is_empty() {
            self.first.take()
        } else {
            self.take_among_several(task_of(py, block))
        }
    }

    fn take_among_several(&self, task: Option<usize>) -> Option<OpenEntry> {
        let mut later = self.later.borrow_mut();
        let first_is_here = self.first.borrow().as_ref().is_some_and(OpenEntry::is_on_this_thread);
        let own = later.iter().rposition(|entry| entry.is_on_this_thread() && entry.task == task);
        // While monitoring was off, greenlets were not told apart.
        let unknown = || later.iter().rposition(|entry| entry.is_on_this_thread() && entry.task.is_none());
        let on_this_thread = || unknown().or_else(|| later.iter().rposition(OpenEntry::is_on_this_thread));
        match own.or_else(|| (!first_is_here).then(on_this_thread)?) {
            Some(index) => Some(later.remove(index)),
            None => self.first.take().or_else(|| later.pop()),
        }
    }
}

#[inline]
fn this_thread() -> libc::pthread_t {
    // SAFETY: it always succeeds, and touches nothing.
    unsafe { libc::pthread_self() }
}

#[cold]
fn task_of(py: Python<'_>, block: Block) -> Option<usize> {
    suspendable_frame(py, block).or_else(|| crate::greenlets::current(py))
}

/// The address of the block's frame, if that is a generator's or a coroutine's.
fn suspendable_frame(py: Python<'_>, block: Block) -> Option<usize> {
    // SAFETY: the GIL is held. The result is null or a borrowed reference to the running frame.
    let frame = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }?;
    let frame = if block == Block::InCaller { frame.getattr(intern!(py, "f_back")).ok()? } else { frame };
    let flags = frame.getattr(intern!(py, "f_code")).and_then(|code| code.getattr(intern!(py, "co_flags")));
    let suspends = ffi::CO_GENERATOR | ffi::CO_COROUTINE | ffi::CO_ASYNC_GENERATOR;
    (flags.ok()?.extract::<i32>().ok()? & suspends != 0).then_some(frame.as_ptr() as usize)
}
