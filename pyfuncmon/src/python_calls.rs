//! Calls from Rust that may run Python code.
//!
//! Up to 3.13, CPython ends a daemon thread that wants the GIL during finalisation with `pthread_exit`. That
//! unwinds its stack, and aborts the process at a Rust frame. Such a thread is made to sleep for ever instead,
//! as CPython itself does from 3.14.

use std::hint::black_box;
use std::mem::{forget, transmute};

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple};

type RawObject = *mut PyObject;

struct SleepForEver;

impl Drop for SleepForEver {
    fn drop(&mut self) {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(3600));
        }
    }
}

/// `call` must go through a pointer of the `C-unwind` ABI, or the compiler leaves the guard out.
#[inline(always)]
pub fn guarding_exit<T>(call: impl FnOnce() -> T) -> T {
    let guard = SleepForEver;
    let result = call();
    forget(guard);
    result
}

pub fn call<'py>(
    callable: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    type Plain = unsafe extern "C" fn(RawObject, RawObject) -> RawObject;
    type Unwinding = unsafe extern "C-unwind" fn(RawObject, RawObject) -> RawObject;
    // SAFETY: the two ABIs differ only in allowing an unwind. The GIL is held, both objects are alive, and
    // the result is null or a new reference.
    unsafe {
        let function = transmute::<Plain, Unwinding>(black_box(ffi::PyObject_CallObject));
        let result = guarding_exit(|| function(callable.as_ptr(), arguments.as_ptr()));
        Bound::from_owned_ptr_or_err(callable.py(), result)
    }
}

pub fn str<'py>(object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyString>> {
    // SAFETY: this function takes any object.
    Ok(unsafe { apply(ffi::PyObject_Str, object) }?.cast_into()?)
}

pub fn items<'py>(mapping: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    // SAFETY: this function takes any object.
    Ok(unsafe { apply(ffi::PyMapping_Items, mapping) }?.cast_into()?)
}

/// Drops a reference that may be the last, and so run a finalizer.
///
/// # Safety
/// The GIL is held.
#[inline]
pub unsafe fn release(object: Py<PyAny>) {
    type Plain = unsafe extern "C" fn(RawObject);
    type Unwinding = unsafe extern "C-unwind" fn(RawObject);
    // SAFETY: the two ABIs differ only in allowing an unwind, and the reference is given up once.
    unsafe {
        let function = transmute::<Plain, Unwinding>(black_box(ffi::Py_DecRef));
        guarding_exit(|| function(object.into_ptr()));
    }
}

/// # Safety
/// `function` borrows `object`, needs no more than the GIL, and gives null or a new reference.
unsafe fn apply<'py>(
    function: unsafe extern "C" fn(RawObject) -> RawObject,
    object: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the two ABIs differ only in allowing an unwind, and the caller vouches for the rest.
    unsafe {
        let function: unsafe extern "C-unwind" fn(RawObject) -> RawObject = transmute(black_box(function));
        Bound::from_owned_ptr_or_err(object.py(), guarding_exit(|| function(object.as_ptr())))
    }
}
