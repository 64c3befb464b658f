//! Holds the reader against the interpreter's own account of the calling thread.

use log_format::record::limited;
use log_format::stacks::Frame;
use monitor_core::problem::Problem;
use monitor_core::stacks::{SourceFrame, StackSource};
use monitor_core::sys::usage::thread_id;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::extras::text;

/// Asking for a frame makes an object of it, so only the innermost are compared.
const COMPARED_FRAMES: usize = 16;

/// Innermost first. `None` if the thread has none, or the interpreter does not give them now.
pub fn frames_from_python(py: Python<'_>) -> Option<Vec<Frame>> {
    // SAFETY: the GIL is held, and the result is null or a borrowed reference to the running frame.
    let running = unsafe { Bound::from_borrowed_ptr_or_opt(py, pyo3::ffi::PyEval_GetFrame().cast()) }?;
    let frames =
        std::iter::successors(Some(running), |frame| frame.getattr("f_back").ok().filter(|it| !it.is_none()));
    frames.take(COMPARED_FRAMES).map(|frame| describe(&frame).ok()).collect()
}

fn describe(frame: &Bound<'_, PyAny>) -> PyResult<Frame> {
    let code = frame.getattr("f_code")?;
    let name = |key| PyResult::Ok(limited(&text(&code.getattr(key)?.cast_into::<PyString>()?)).into());
    let line = frame.getattr("f_lineno")?.extract().unwrap_or(0);
    Ok(Frame { file: name("co_filename")?, line, function: name("co_name")? })
}

pub fn compare(source: &mut impl StackSource, expected: &[Frame]) -> Result<(), Problem> {
    let is_same = |(read, expected): (&SourceFrame, &Frame)| {
        (&read.code.file, read.line, &read.code.function)
            == (&expected.file, expected.line, &expected.function)
    };
    match source.read(thread_id()) {
        Some(read)
            if read.len().min(COMPARED_FRAMES) == expected.len()
                && read.iter().zip(expected).all(is_same) =>
        {
            Ok(())
        }
        _ => Err(Problem::new(
            "the frames in this interpreter's memory are not those that it reports",
            "use an ordinary release build of CPython",
        )),
    }
}
