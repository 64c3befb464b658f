//! `funcmon.region()` without its frame.

use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyFunction, PyString};

use super::{Passed, may_skip_frames, redirect, usual};
use crate::fastcall::{Method, hand_over};
use crate::named_regions::{NamedSites, NewRegion};

const PARAMETERS: [&str; 4] = ["name", "threshold_ms", "tags", "device_wait"];

struct Shortcut {
    sites: Py<NamedSites>,
    /// Interned, as the keywords in a program's text are.
    parameters: [Py<PyString>; PARAMETERS.len()],
}

static SHORTCUT: OnceLock<Shortcut> = OnceLock::new();

#[pyfunction]
pub fn skip_region_frame(region: &Bound<'_, PyFunction>, native: &Bound<'_, PyAny>) -> PyResult<()> {
    let sites = native.getattr("__self__")?.cast_into()?.unbind();
    let parameters = PARAMETERS.map(|name| PyString::intern(region.py(), name).unbind());
    SHORTCUT.get_or_init(|| Shortcut { sites, parameters });
    // SAFETY: `call` reads nothing of the function.
    unsafe { redirect(region, call) };
    Ok(())
}

unsafe extern "C" fn call(
    function: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    let passed = Passed { values, count, keywords };
    // SAFETY: only CPython calls this, with the GIL, for a redirected function. It keeps the arguments alive.
    unsafe {
        let py = Python::assume_attached();
        if let Some(shortcut) = SHORTCUT.get().filter(|_| may_skip_frames(py))
            && let Some(arguments) = shortcut.bind(passed)
        {
            // `None` does for every default.
            let argument = |object: *mut PyObject| {
                Borrowed::from_ptr(py, if object.is_null() { ffi::Py_None() } else { object })
            };
            return hand_over(py, NewRegion::call(shortcut.sites.bind(py), arguments.map(argument)));
        }
        passed.pass_on(usual(), function)
    }
}

impl Shortcut {
    /// Each parameter's argument, or null. `None` leaves an unusual or a wrong call to Python.
    ///
    /// # Safety
    /// The arguments are those of a call that is under way.
    #[inline(always)]
    unsafe fn bind(&self, passed: Passed) -> Option<[*mut PyObject; PARAMETERS.len()]> {
        let mut arguments = [std::ptr::null_mut(); PARAMETERS.len()];
        // SAFETY: there is a value for each positional argument, and then one for each item of the keywords' tuple.
        unsafe {
            let positional = ffi::PyVectorcall_NARGS(passed.count) as usize;
            for index in 0..positional {
                *arguments.get_mut(index)? = *passed.values.add(index);
            }
            let named = if passed.keywords.is_null() { 0 } else { ffi::PyTuple_GET_SIZE(passed.keywords) };
            for index in 0..named {
                let keyword = ffi::PyTuple_GET_ITEM(passed.keywords, index);
                let place = self.parameters.iter().position(|name| name.as_ptr() == keyword);
                arguments[place.filter(|place| *place >= positional)?] =
                    *passed.values.add(positional + index as usize);
            }
        }
        (!arguments[0].is_null()).then_some(arguments)
    }
}
