//! The wheel's two commands, which run the same code as the stand-alone binaries.

use std::ffi::OsString;

use funcmon_convert::cli;
use pyo3::prelude::*;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(funcmon_command, module)?)?;
    module.add_function(wrap_pyfunction!(log2trace_command, module)?)
}

#[pyfunction]
fn funcmon_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| cli::funcmon(arguments))
}

#[pyfunction]
fn log2trace_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| cli::log2trace(arguments))
}
