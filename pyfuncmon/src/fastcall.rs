//! Bare `METH_FASTCALL` functions for what runs on every call. CPython calls these fastest, and they skip
//! PyO3's handling of arguments, which costs as much as the rest of a call.

use std::ffi::CStr;

use pyo3::PyClass;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::pyclass::boolean_struct::True;

pub type Arguments<'a, 'py, const COUNT: usize> = [Borrowed<'a, 'py, PyAny>; COUNT];
pub type Answer<'py> = PyResult<Bound<'py, PyAny>>;

/// A method of `Class` that takes `ARGUMENTS` positional arguments. A panic in it would abort the process.
pub trait Method<const ARGUMENTS: usize> {
    type Class: PyClass<Frozen = True> + Sync;
    const NAME: &'static CStr;

    fn call<'py>(this: &Bound<'py, Self::Class>, arguments: Arguments<'_, 'py, ARGUMENTS>) -> Answer<'py>;
}

/// Adds the method to its class.
pub fn add<const ARGUMENTS: usize, M: Method<ARGUMENTS>>(py: Python<'_>, _method: M) -> PyResult<()> {
    let class = py.get_type::<M::Class>();
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: M::NAME.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFast: call::<ARGUMENTS, M> },
        ml_flags: ffi::METH_FASTCALL,
        ml_doc: std::ptr::null(),
    }));
    // SAFETY: the definition lives for ever and its flags match the function. The result is a new reference.
    let method =
        unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyDescr_NewMethod(class.as_type_ptr(), definition)) };
    class.setattr(M::NAME.to_string_lossy(), method?)
}

unsafe extern "C" fn call<const ARGUMENTS: usize, M: Method<ARGUMENTS>>(
    this: *mut ffi::PyObject,
    arguments: *mut *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
) -> *mut ffi::PyObject {
    // SAFETY: only CPython calls this, through the descriptor that `add` made. It holds the GIL, has checked
    // the class of `this`, and keeps that and the `count` arguments alive during the call.
    unsafe {
        let py = Python::assume_attached();
        let result = if count as usize == ARGUMENTS {
            let this = Borrowed::from_ptr(py, this).cast_unchecked::<M::Class>();
            M::call(&this, std::array::from_fn(|index| Borrowed::from_ptr(py, *arguments.add(index))))
        } else {
            Err(PyTypeError::new_err("wrong number of arguments"))
        };
        into_raw(py, result)
    }
}

/// A new reference, or null with the exception raised.
#[inline(always)]
pub fn into_raw(py: Python<'_>, answer: Answer<'_>) -> *mut ffi::PyObject {
    answer.map_err(|error| error.restore(py)).map_or(std::ptr::null_mut(), Bound::into_ptr)
}

#[inline(always)]
pub fn given<'a, 'py>(argument: &'a Bound<'py, PyAny>) -> Option<&'a Bound<'py, PyAny>> {
    (!argument.is_none()).then_some(argument)
}
