//! A monitored function. Its three per-call methods are bare C functions, which CPython calls fastest.

use std::ffi::CStr;

use monitor_core::recorder::{self, Site, Token, guarded};
use monitor_core::settings::Threshold;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use crate::extras::{Ending, string_of, text};
use crate::region::Region;
use crate::span::Span;
use crate::{detail, host};

#[pyclass(frozen, module = "funcmon._native")]
pub struct Probe {
    pub site: Site,
    #[pyo3(get)]
    name: Py<PyString>,
    threshold_ms: Option<Py<PyAny>>,
    process_name: Option<Py<PyString>>,
}

type Arguments<'a> = (&'a Py<PyString>, &'a Option<Py<PyAny>>, bool, &'a Option<Py<PyString>>);

#[pymethods]
impl Probe {
    #[new]
    #[pyo3(signature = (name, threshold_ms=None, device_wait=false, process_name=None))]
    pub fn new(
        name: &Bound<'_, PyAny>,
        threshold_ms: Option<Bound<'_, PyAny>>,
        device_wait: bool,
        process_name: Option<Bound<'_, PyString>>,
    ) -> PyResult<Self> {
        let name = string_of(name)?;
        let threshold = threshold_ms.as_ref().map(threshold).transpose()?;
        let mut site = Site::new(&text(&name), process_name.as_ref().map(text).as_deref());
        (site.threshold, site.device_wait) = (threshold, device_wait);
        let (threshold_ms, process_name) = (threshold_ms.map(Bound::unbind), process_name.map(Bound::unbind));
        Ok(Self { site, name: name.unbind(), threshold_ms, process_name })
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, Arguments<'_>) {
        (py.get_type::<Self>(), (&self.name, &self.threshold_ms, self.site.device_wait, &self.process_name))
    }

    #[pyo3(signature = (tags=None))]
    fn region(&self, tags: Option<Py<PyAny>>) -> Region {
        Region::new(self.site.clone(), tags)
    }

    fn span(&self, py: Python<'_>) -> PyResult<Option<Span>> {
        Span::begin(py, &self.site)
    }
}

impl Probe {
    #[inline(always)]
    pub fn enter(&self, py: Python<'_>) -> PyResult<Option<Token>> {
        Ok(host::enter(py, &self.site, recorder::enter)?.inspect(|token| detail::entered(*token)))
    }

    #[inline(always)]
    pub fn leave<'py>(
        &self,
        py: Python<'py>,
        token: Token,
        error: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<()> {
        let mut result = Ok(());
        guarded(|| {
            recorder::leave(&self.site, token, |extras, end_ns| {
                result = Ending { tags: None, error }.describe(py, &self.site, token, extras, end_ns);
            });
        });
        result
    }
}

pub fn threshold(value: &Bound<'_, PyAny>) -> PyResult<Threshold> {
    let parsed = match value.cast::<PyString>() {
        Ok(word) => text(word).parse(),
        Err(_) => Threshold::from_ms(value.extract().unwrap_or(f64::NAN)),
    };
    parsed.map_err(|why| PyValueError::new_err(format!("threshold_ms={value:?}: {why}")))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Probe>()?;
    let class = module.py().get_type::<Probe>();
    add_method(&class, c"enter", enter)?;
    add_method(&class, c"leave", leave)?;
    add_method(&class, c"fail", fail)
}

fn add_method(
    class: &Bound<'_, PyType>,
    name: &'static CStr,
    function: ffi::PyCFunctionFast,
) -> PyResult<()> {
    let definition = Box::leak(Box::new(ffi::PyMethodDef {
        ml_name: name.as_ptr(),
        ml_meth: ffi::PyMethodDefPointer { PyCFunctionFast: function },
        ml_flags: ffi::METH_FASTCALL,
        ml_doc: std::ptr::null(),
    }));
    // SAFETY: the definition lives for ever and its flags match the function. The result is a new reference.
    let method = unsafe {
        Bound::from_owned_ptr_or_err(class.py(), ffi::PyDescr_NewMethod(class.as_type_ptr(), definition))
    };
    class.setattr(name.to_string_lossy(), method?)
}

/// Runs the body of a `METH_FASTCALL` method.
///
/// # Safety
/// The first three arguments are those that CPython gave to a method of `Probe`.
#[inline(always)]
unsafe fn method<const ARGUMENTS: usize>(
    probe: *mut ffi::PyObject,
    arguments: *mut *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
    body: impl for<'py> FnOnce(
        Python<'py>,
        &Probe,
        [Borrowed<'_, 'py, PyAny>; ARGUMENTS],
    ) -> PyResult<Option<Token>>,
) -> *mut ffi::PyObject {
    // SAFETY: CPython holds the GIL, has checked that `probe` is a `Probe`, and keeps it and the `count`
    // arguments alive during the call.
    unsafe {
        let py = Python::assume_attached();
        let result = if count as usize == ARGUMENTS {
            let probe = Borrowed::from_ptr(py, probe).cast_unchecked::<Probe>();
            body(py, probe.get(), std::array::from_fn(|index| Borrowed::from_ptr(py, *arguments.add(index))))
        } else {
            Err(PyTypeError::new_err("wrong number of arguments"))
        };
        match result {
            Ok(Some(token)) => ffi::PyLong_FromLong(token.into()),
            Ok(None) => py.None().into_ptr(),
            Err(error) => {
                error.restore(py);
                std::ptr::null_mut()
            }
        }
    }
}

#[inline(always)]
fn token_of(object: Borrowed<'_, '_, PyAny>) -> Option<Token> {
    // SAFETY: the object is alive. It is an exact `int`, so the conversion runs no code, and with an overflow
    // it sets no exception.
    let number = |int| unsafe { ffi::PyLong_AsLongAndOverflow(int, &mut 0) };
    object.is_exact_instance_of::<pyo3::types::PyInt>().then(|| number(object.as_ptr()).try_into().ok())?
}

unsafe extern "C" fn enter(
    probe: *mut ffi::PyObject,
    arguments: *mut *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
) -> *mut ffi::PyObject {
    // SAFETY: only CPython calls this, as a method of `Probe`.
    unsafe { method(probe, arguments, count, |py, probe, []| probe.enter(py)) }
}

unsafe extern "C" fn leave(
    probe: *mut ffi::PyObject,
    arguments: *mut *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
) -> *mut ffi::PyObject {
    // SAFETY: only CPython calls this, as a method of `Probe`.
    unsafe {
        method(probe, arguments, count, |py, probe, [token]| {
            token_of(token).map_or(Ok(()), |token| probe.leave(py, token, None)).map(|()| None)
        })
    }
}

unsafe extern "C" fn fail(
    probe: *mut ffi::PyObject,
    arguments: *mut *mut ffi::PyObject,
    count: ffi::Py_ssize_t,
) -> *mut ffi::PyObject {
    // SAFETY: only CPython calls this, as a method of `Probe`.
    unsafe {
        method(probe, arguments, count, |py, probe, [token, error]| {
            let token = token_of(token).or_else(|| guarded(|| recorder::interrupted_token(&probe.site))?);
            token.map_or(Ok(()), |token| probe.leave(py, token, Some(&error))).map(|()| None)
        })
    }
}
