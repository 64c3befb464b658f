//! A call of a plain function's wrapper, without the wrapper's frame.

use std::cell::Cell;
use std::ptr::null_mut;

use monitor_core::recorder::{self, Entry, guarded};
use pyo3::ffi::{self, PyFunctionObject, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyFunction, PyTuple};

use super::{CallArguments, PyFunction_SetVectorcall, may_skip_frames, redirect, usual};
use crate::detail;
use crate::probe::Probe;

/// Each call that goes the short way takes C stack, which Python's own calls do not.
const MAX_NESTING: u32 = 24;

/// The cells of a plain function's wrapper, as `_wrappers.py` generates it.
const CELLS: [&str; 5] =
    ["_funcmon_BaseException", "_funcmon_enter", "_funcmon_leave", "_funcmon_target", "_funcmon_tracing"];
const ENTER: ffi::Py_ssize_t = 1;
const TARGET: ffi::Py_ssize_t = 3;

thread_local! {
    /// Greenlets share it, and their calls end in any order. So it is counted up and down, never put back.
    static NESTING: Cell<u32> = const { Cell::new(0) };
}

#[pyfunction]
pub fn skip_wrapper_frame(wrapper: &Bound<'_, PyFunction>) -> PyResult<()> {
    let cells = wrapper.getattr("__code__")?.getattr("co_freevars")?;
    if cells.eq(PyTuple::new(wrapper.py(), CELLS)?)? {
        // SAFETY: it has the closure that `call` expects.
        unsafe { redirect(wrapper, call) };
    }
    Ok(())
}

/// The wrapper's probe and function, if to call that function is all that the wrapper would do.
///
/// # Safety
/// `wrapper` is a function that [`skip_wrapper_frame`] accepted.
#[inline(always)]
unsafe fn parts(
    py: Python<'_>,
    wrapper: *mut PyFunctionObject,
) -> Option<(Bound<'_, Probe>, Bound<'_, PyAny>)> {
    // SAFETY: a function's closure is a tuple of cells that cannot be replaced. A cell's content can be, so
    // each one's type is checked before it is used.
    unsafe {
        let content = |index| {
            let cell = ffi::PyTuple_GET_ITEM((*wrapper).func_closure, index).cast::<ffi::PyCellObject>();
            Some((*cell).ob_ref).filter(|content| !content.is_null())
        };
        let target = content(TARGET).filter(|target| ffi::PyFunction_Check(*target) != 0)?;
        let enter = content(ENTER).filter(|enter| ffi::PyCFunction_CheckExact(*enter) != 0)?;
        let function = target.cast::<PyFunctionObject>();
        let same_defaults = (*wrapper).func_defaults == (*function).func_defaults
            && (*wrapper).func_kwdefaults == (*function).func_kwdefaults;
        if !same_defaults || !may_skip_frames(py) {
            return None;
        }
        let probe = Bound::from_borrowed_ptr_or_opt(py, (*enter.cast::<ffi::PyCFunctionObject>()).m_self)?;
        Some((probe.cast_into_exact().ok()?, Bound::from_borrowed_ptr(py, target)))
    }
}

unsafe extern "C" fn call(
    wrapper: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: only CPython calls this, with the GIL, for a function that `skip_wrapper_frame` accepted. The
    // arguments are passed on as they came.
    unsafe {
        let py = Python::assume_attached();
        let usual = usual();
        if NESTING.get() >= MAX_NESTING {
            PyFunction_SetVectorcall(wrapper.cast(), usual);
        }
        let pass_on = |call, function| {
            NESTING.set(NESTING.get() + 1);
            let result = CallArguments { values, count, keywords }.pass_on(call, function);
            NESTING.set(NESTING.get() - 1);
            result
        };
        // Detail is read from the wrapper's frame, and is first asked for when a thread is prepared.
        let Some((probe, target)) = parts(py, wrapper.cast()).filter(|_| !detail::is_wanted()) else {
            return pass_on(usual, wrapper);
        };
        let probe = probe.get();
        let token = match guarded(|| recorder::enter(&probe.site)) {
            Some(Entry::Open(token)) => Some(token),
            Some(Entry::Unprepared) => return pass_on(usual, wrapper),
            Some(Entry::Off) | None => None,
        };
        let call_target = (*target.as_ptr().cast::<PyFunctionObject>()).vectorcall.unwrap_or(usual);
        let result = pass_on(call_target, target.as_ptr());
        let Some(token) = token else { return result };
        if result.is_null() {
            return fail(py, probe, token);
        }
        match probe.leave(py, token, None) {
            Ok(()) => result,
            Err(interrupt) => {
                ffi::Py_DECREF(result);
                interrupt.restore(py);
                null_mut()
            }
        }
    }
}

/// Ends a call that raised, and leaves its exception raised.
#[cold]
fn fail(py: Python<'_>, probe: &Probe, token: recorder::Token) -> *mut PyObject {
    // SAFETY: the GIL is held. The result is null or a new reference.
    let error = unsafe { Bound::from_owned_ptr_or_opt(py, ffi::PyErr_GetRaisedException()) };
    match probe.leave(py, token, error.as_ref()) {
        // SAFETY: it takes over the reference, which may be null.
        Ok(()) => unsafe { ffi::PyErr_SetRaisedException(error.map_or(null_mut(), Bound::into_ptr)) },
        Err(interrupt) => interrupt.restore(py),
    }
    null_mut()
}
