//! Sees each call of a module through the `vectorcall` slot of PyTorch's own function, which stays in its place.
//!
//! The function is `Module._call_impl`, and not `__call__`. CPython 3.11 ignores the slot wherever it can inline
//! a call, as in `super().__call__(x)`; later versions honour it, but then give up the inlining and use more C
//! stack. `__call__` calls `_call_impl` as a bound method with `*args`, which no version from 3.9 to 3.14 inlines.
//! `__call__` is hooked as well only for the modules that may go past `_call_impl`.

use std::cell::Cell;
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::ffi::{self, PyFunctionObject, PyObject, vectorcallfunc};
use pyo3::prelude::*;
use pyo3::types::PyFunction;

use super::module_call::{self, Verdict};
use crate::call_arguments::{CallArguments, UnwindingCall};

/// What the slots of `_call_impl` and of `__call__` held before. Used only under the GIL.
static PREVIOUS: [AtomicPtr<()>; 2] = [const { AtomicPtr::new(null_mut()) }; 2];

thread_local! {
    /// The module that `__call__` is timing, until its `_call_impl` is reached.
    static TIMED_OUTSIDE: Cell<usize> = const { Cell::new(0) };
}

#[pyfunction]
pub fn hook_module_calls(function: &Bound<'_, PyFunction>, is_outer: bool, on: bool) {
    let hook: UnwindingCall = if is_outer { call::<true> } else { call::<false> };
    let (function, previous) =
        (function.as_ptr().cast::<PyFunctionObject>(), &PREVIOUS[usize::from(is_outer)]);
    // SAFETY: it is a function, and the GIL is held. The hook takes any arguments, and its ABI differs only in
    // allowing an unwind. `previous` is set before the hook can run, and only ever to what a slot held.
    unsafe {
        let Some(now) = (*function).vectorcall else { return };
        let is_hooked = now as *const () == hook as *const ();
        if on && !is_hooked {
            previous.store(now as *mut (), Relaxed);
            set_slot(function, transmute::<UnwindingCall, vectorcallfunc>(hook));
        } else if !on && is_hooked {
            set_slot(function, transmute::<*mut (), vectorcallfunc>(previous.load(Relaxed)));
        }
    }
}

/// # Safety
/// The GIL is held, and `call` is sound for this function.
unsafe fn set_slot(function: *mut PyFunctionObject, call: vectorcallfunc) {
    // It also makes the interpreter forget the calls that it has specialised.
    #[cfg(Py_3_12)]
    // SAFETY: the caller vouches for it.
    unsafe {
        crate::vectorcall::PyFunction_SetVectorcall(function, call);
    }
    #[cfg(not(Py_3_12))]
    // SAFETY: the caller vouches for it.
    unsafe {
        (*function).vectorcall = Some(call);
    }
}

/// Each way out is a tail call, so a module that is not timed takes no more C stack than it does without funcmon.
unsafe extern "C-unwind" fn call<const IS_OUTER: bool>(
    function: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: only CPython calls this, with the GIL, and it keeps the arguments alive. They are passed on as they
    // came, to what the slot held before.
    unsafe {
        if ffi::PyVectorcall_NARGS(count) > 0 {
            match module_call::judge(Borrowed::from_ptr(Python::assume_attached(), *values)) {
                Verdict::Untimed => {}
                Verdict::Raised => return null_mut(),
                Verdict::Timed if !IS_OUTER && TIMED_OUTSIDE.replace(0) == *values as usize => {}
                Verdict::Timed => return timed::<IS_OUTER>(function, values, count, keywords),
            }
        }
        let previous = PREVIOUS[usize::from(IS_OUTER)].load(Relaxed);
        transmute::<*mut (), UnwindingCall>(previous)(function, values, count, keywords)
    }
}

#[inline(never)]
unsafe extern "C" fn timed<const IS_OUTER: bool>(
    function: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    let given = CallArguments { values, count, keywords };
    // SAFETY: as in `call`, which has seen that there is a first argument.
    unsafe {
        let previous = transmute::<*mut (), vectorcallfunc>(PREVIOUS[usize::from(IS_OUTER)].load(Relaxed));
        module_call::time(Python::assume_attached(), given, || {
            TIMED_OUTSIDE.set(if IS_OUTER { *values as usize } else { 0 });
            let result = given.pass_on(previous, function);
            TIMED_OUTSIDE.set(0);
            result
        })
    }
}
