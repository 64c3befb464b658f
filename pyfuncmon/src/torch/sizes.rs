//! The tag `size`: the number of elements in a call's tensors. It runs none of the job's code.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple, PyType};
use pyo3::{ffi, intern};

use crate::python_calls::call;

const MAX_ITEMS_PER_CONTAINER: usize = 32;
/// The search goes level by level, so this bounds its depth too.
const MAX_ITEMS: usize = 96;

/// `_native.pyi` says what each field is.
#[pyclass(frozen, module = "funcmon._native")]
pub struct SizeCounter {
    tensor: Py<PyType>,
    numel: Py<PyAny>,
    jit_tracer: Py<PyAny>,
    has_function_mode: Py<PyAny>,
    contents: Py<PyAny>,
    guarded_numel: Py<PyAny>,
}

#[pymethods]
impl SizeCounter {
    #[new]
    fn new(
        tensor: Py<PyType>,
        numel: Py<PyAny>,
        jit_tracer: Py<PyAny>,
        has_function_mode: Py<PyAny>,
        contents: Py<PyAny>,
        guarded_numel: Py<PyAny>,
    ) -> Self {
        Self { tensor, numel, jit_tracer, has_function_mode, contents, guarded_numel }
    }

    #[pyo3(name = "add", signature = (tags, value, /))]
    fn add_of_one<'py>(&self, tags: &Bound<'py, PyDict>, value: Bound<'py, PyAny>) -> PyResult<()> {
        self.add(tags, vec![value])
    }

    #[pyo3(signature = (tags, values, /))]
    fn add_all<'py>(&self, tags: &Bound<'py, PyDict>, values: &Bound<'py, PyList>) -> PyResult<()> {
        self.add(tags, values.iter().collect())
    }
}

impl SizeCounter {
    /// Leaves the tag out if `values` hold no element, or cannot be measured.
    pub fn add<'py>(&self, tags: &Bound<'py, PyDict>, values: Vec<Bound<'py, PyAny>>) -> PyResult<()> {
        let py = tags.py();
        match self.count(py, values) {
            Ok(0) => Ok(()),
            Ok(size) => tags.set_item(intern!(py, "size"), size),
            Err(error) if error.is_instance_of::<PyException>(py) => Ok(()),
            Err(interrupt) => Err(interrupt),
        }
    }

    fn count<'py>(&self, py: Python<'py>, mut values: Vec<Bound<'py, PyAny>>) -> PyResult<u64> {
        let ask = |question: &Py<PyAny>| call(question.bind(py), &PyTuple::empty(py))?.is_truthy();
        // `torch.jit.trace` would record `numel` in its graph.
        if ask(&self.jit_tracer)? {
            return Ok(0);
        }
        let has_function_mode = ask(&self.has_function_mode)?;
        let (mut size, mut next) = (0_u64, 0);
        while let Some(value) = values.get(next).cloned() {
            next += 1;
            let kind = value.get_type_ptr();
            let is_plain = kind == self.tensor.as_ptr().cast();
            // SAFETY: both are live types, and this only reads the first one's list of bases.
            if is_plain || unsafe { ffi::PyType_IsSubtype(kind, self.tensor.as_ptr().cast()) } != 0 {
                let numel = if is_plain && !has_function_mode { &self.numel } else { &self.guarded_numel };
                let count = call(numel.bind(py), &PyTuple::new(py, [&value])?)?;
                // Reading a symbolic size would add a guard.
                if count.is_exact_instance_of::<PyInt>() {
                    size = size.saturating_add(count.extract()?);
                }
                if !count.is_none() {
                    continue;
                }
            }
            if values.len() < MAX_ITEMS && !is_scalar(&value) {
                self.add_items(&value, &mut values)?;
            }
        }
        Ok(size)
    }

    /// Reads the built-in containers' own storage, past whatever a subclass overrides.
    fn add_items<'py>(&self, value: &Bound<'py, PyAny>, values: &mut Vec<Bound<'py, PyAny>>) -> PyResult<()> {
        if let Ok(dict) = value.cast::<PyDict>() {
            values.extend(dict.iter().take(MAX_ITEMS_PER_CONTAINER).map(|(_, item)| item));
        } else if let Ok(list) = value.cast::<PyList>() {
            values.extend(list.iter().take(MAX_ITEMS_PER_CONTAINER));
        } else if let Ok(tuple) = value.cast::<PyTuple>() {
            values.extend(tuple.iter().take(MAX_ITEMS_PER_CONTAINER));
        } else {
            let contents = call(self.contents.bind(value.py()), &PyTuple::new(value.py(), [value])?)?;
            if !contents.is_none() {
                self.add_items(&contents, values)?;
            }
        }
        Ok(())
    }
}

fn is_scalar(value: &Bound<'_, PyAny>) -> bool {
    value.is_none()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyString>()
}
