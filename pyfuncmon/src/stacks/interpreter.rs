//! Tells the reader where things are in this interpreter.

use cpython_frames::layout::{FirstThread, Layout};
use cpython_frames::{Interpreter, Keys, Memory, Types};
use monitor_core::problem::Problem;
use monitor_core::sys::own_memory::OwnMemory;
use monitor_core::sys::usage::thread_id;
use pyo3::prelude::*;
use pyo3::{ffi, intern};

use super::freed_code::FREED;
use crate::hooks::runtime_address;

pub fn describe(py: Python<'_>) -> Result<Interpreter, Problem> {
    let minor = py.version_info().minor;
    let unknown =
        || Problem::new(format!("funcmon does not know the frames of Python 3.{minor}"), "upgrade it");
    let layout = Layout::of(minor).ok_or_else(unknown)?;
    let runtime = match layout.first_thread {
        FirstThread::At(_) => 0,
        FirstThread::PublishedAt(_) => {
            runtime_address().ok_or("this interpreter does not export its state")?
        }
    };
    // SAFETY: the GIL is held. Both results are only used as numbers.
    let (state, modules) =
        unsafe { (ffi::PyInterpreterState_Get() as usize, ffi::PyImport_GetModuleDict() as usize) };
    Ok(Interpreter {
        layout,
        state,
        runtime,
        tid_offset: tid_offset(&mut OwnMemory::open()?)
            .ok_or("the C library's record of a thread is unknown")?,
        modules,
        types: Types {
            code: &raw const ffi::PyCode_Type as usize,
            bytes: &raw const ffi::PyBytes_Type as usize,
            dict: &raw const ffi::PyDict_Type as usize,
        },
        // The macro keeps each string alive.
        keys: Keys {
            threading: intern!(py, "threading").as_ptr() as usize,
            active: intern!(py, "_active").as_ptr() as usize,
            name: intern!(py, "_name").as_ptr() as usize,
        },
        freed: &FREED,
    })
}

/// Where this thread's id lies in the C library's record of it: at glibc's usual place, or else at only one.
fn tid_offset(memory: &mut OwnMemory) -> Option<usize> {
    const IN_GLIBC: usize = if cfg!(target_arch = "x86_64") { 720 } else { 208 };
    // SAFETY: it has no conditions.
    let (pthread, tid) = (unsafe { libc::pthread_self() } as usize, thread_id());
    let mut has_tid = |offset: &usize| memory.array(pthread, *offset) == Some(tid.to_ne_bytes());
    if has_tid(&IN_GLIBC) {
        return Some(IN_GLIBC);
    }
    let mut places = (0..1024).step_by(4).filter(has_tid);
    places.next().filter(|_| places.next().is_none())
}
