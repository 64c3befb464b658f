//! From CPython 3.12, calls of funcmon's own Python functions can skip their frames.
//!
//! Each stays a Python function for all who look at it, Dynamo above all, and its code still runs whenever the
//! short way might differ from it.

mod region;
mod wrapper;

use std::sync::OnceLock;

use pyo3::ffi::{self, PyFunctionObject, vectorcallfunc};
use pyo3::prelude::*;
use pyo3::types::PyFunction;

use crate::call_arguments::CallArguments;

/// How CPython itself calls a Python function.
static USUAL: OnceLock<vectorcallfunc> = OnceLock::new();

unsafe extern "C" {
    pub fn PyFunction_SetVectorcall(function: *mut PyFunctionObject, call: vectorcallfunc);
    /// Only its address is used.
    fn _PyEval_EvalFrameDefault();
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(wrapper::skip_wrapper_frame, module)?)?;
    module.add_function(wrap_pyfunction!(region::skip_region_frame, module)?)
}

/// # Safety
/// `call` is sound for this function, whatever arguments it is given.
unsafe fn redirect(function: &Bound<'_, PyFunction>, call: vectorcallfunc) {
    let function = function.as_ptr().cast::<PyFunctionObject>();
    // SAFETY: it is a function, and the GIL is held.
    unsafe {
        if let Some(usual) = (*function).vectorcall {
            USUAL.get_or_init(|| usual);
            PyFunction_SetVectorcall(function, call);
        }
    }
}

/// # Safety
/// [`redirect`] has taken effect.
#[inline(always)]
unsafe fn usual() -> vectorcallfunc {
    // SAFETY: it was set before any function was redirected.
    unsafe { *USUAL.get().unwrap_unchecked() }
}

/// Dynamo and some debuggers replace the evaluator, and must see the frame that they were promised.
#[inline(always)]
fn may_skip_frames(_py: Python<'_>) -> bool {
    // SAFETY: the GIL is held, so the thread has an interpreter.
    let evaluator = unsafe { ffi::_PyInterpreterState_GetEvalFrameFunc(ffi::PyInterpreterState_Get()) };
    evaluator as *const () == _PyEval_EvalFrameDefault as *const ()
}
