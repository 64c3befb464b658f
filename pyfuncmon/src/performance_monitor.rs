//! The native side of the original's `PerformanceMonitor`.

use std::collections::BTreeMap;

use monitor_core::counters::Stopwatch;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

#[pyclass(module = "funcmon._native")]
pub struct EventCounter(Stopwatch);

#[pymethods]
impl EventCounter {
    #[new]
    fn new(events: Vec<String>, pids: Vec<i32>, cpus: Vec<i32>) -> Self {
        Self(Stopwatch::new(&events, &pids, &cpus))
    }

    fn start(&mut self) {
        self.0.start();
    }

    fn stop<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.stop().into_py_dict(py)
    }

    fn problems(&self) -> BTreeMap<String, String> {
        self.0.problems().clone()
    }
}
