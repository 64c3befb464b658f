//! Times Python's collector through `gc.callbacks`.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use log_format::Part;
use monitor_core::causes::waits;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCFunction, PyDict, PyList};

/// The GIL orders access to both flags.
static ON: AtomicBool = AtomicBool::new(false);
/// Whether the running collection's start was reported: the hook may be switched in the middle of one.
static REPORTED: AtomicBool = AtomicBool::new(false);

pub fn switch(py: Python<'_>, on: bool) {
    ON.store(on, Relaxed);
    if on {
        let status = register(py).map_err(|error| format!("gc.callbacks refused a callback: {error}").into());
        waits::set_hook_status(Part::Gc, status);
    }
}

fn register(py: Python<'_>) -> PyResult<()> {
    static CALLBACK: PyOnceLock<Py<PyCFunction>> = PyOnceLock::new();
    // Not `get_or_try_init`, which releases the GIL.
    if CALLBACK.get(py).is_none() {
        let _ = CALLBACK.set(py, wrap_pyfunction!(funcmon_collection, py)?.unbind());
    }
    let callbacks = py.import("gc")?.getattr("callbacks")?.cast_into::<PyList>()?;
    match CALLBACK.get(py) {
        Some(ours) if !callbacks.iter().any(|callback| callback.is(ours)) => callbacks.append(ours),
        _ => Ok(()),
    }
}

/// Tells funcmon when a collection starts and stops.
#[pyfunction]
#[pyo3(signature = (phase, info, /))]
fn funcmon_collection(phase: &str, info: &Bound<'_, PyDict>) -> PyResult<()> {
    if REPORTED.swap(false, Relaxed) {
        waits::collection_ended();
    }
    if phase == "start"
        && ON.load(Relaxed)
        && let Some(generation) = info.get_item("generation")?
    {
        waits::collection_began(generation.extract()?);
        REPORTED.store(true, Relaxed);
    }
    Ok(())
}
