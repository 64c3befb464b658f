//! A call's arguments, as the vectorcall protocol gives them.

use std::mem::transmute;

use pyo3::ffi::{PyObject, vectorcallfunc};

use crate::python_calls::guarding_exit;

/// A `vectorcallfunc` that the end of a daemon thread may unwind.
pub type UnwindingCall =
    unsafe extern "C-unwind" fn(*mut PyObject, *const *mut PyObject, usize, *mut PyObject) -> *mut PyObject;

#[derive(Clone, Copy)]
pub struct CallArguments {
    pub values: *const *mut PyObject,
    pub count: usize,
    pub keywords: *mut PyObject,
}

impl CallArguments {
    /// # Safety
    /// The GIL is held, the arguments are alive, and `call` is the way to call `function`.
    #[inline(always)]
    pub unsafe fn pass_on(self, call: vectorcallfunc, function: *mut PyObject) -> *mut PyObject {
        // SAFETY: the two ABIs differ only in allowing an unwind, and the caller vouches for the rest.
        unsafe {
            let call = transmute::<vectorcallfunc, UnwindingCall>(call);
            guarding_exit(|| call(function, self.values, self.count, self.keywords))
        }
    }
}
