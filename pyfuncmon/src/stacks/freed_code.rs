//! Tells readers of each code object that is freed, through the type's `tp_dealloc`. Watchers begin only with 3.12.

use std::mem::transmute;
use std::sync::OnceLock;

use cpython_frames::FreedCode;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

/// Freeing may run Python code, in which a daemon thread may be ended by unwinding.
type Dealloc = unsafe extern "C-unwind" fn(*mut PyObject);

pub static FREED: FreedCode = FreedCode::new();
/// Set with the GIL, so no fork comes in between.
static ORIGINAL: OnceLock<Dealloc> = OnceLock::new();

pub fn watch(_py: Python<'_>) {
    // SAFETY: the type is static and writable, and the GIL is held. An interpreter with a GIL of its own reads the
    // old pointer or the new one, and either frees the object. The two ABIs differ only in allowing an unwind.
    unsafe {
        let slot = &raw mut ffi::PyCode_Type.tp_dealloc;
        if slot
            .read()
            .is_some_and(|original| ORIGINAL.set(transmute::<ffi::destructor, Dealloc>(original)).is_ok())
        {
            std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
            slot.write_volatile(Some(transmute::<Dealloc, ffi::destructor>(dealloc)));
        }
    }
}

/// It has nothing to drop, so `pthread_exit` may unwind through it.
unsafe extern "C-unwind" fn dealloc(code: *mut PyObject) {
    FREED.note(code as usize);
    if let Some(original) = ORIGINAL.get() {
        // SAFETY: this is the call that CPython meant to make.
        unsafe { original(code) };
    }
    FREED.note(code as usize);
}
