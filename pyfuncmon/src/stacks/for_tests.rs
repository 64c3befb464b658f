//! The reader as the sampler has it, for tests written in Python. It reads without the GIL.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use monitor_core::locks::unpoisoned;
use monitor_core::stacks::{SourceFrame, StackSource, open_source};
use monitor_core::sys::time::read_ns;
use nix::time::ClockId;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

type Stack = Option<Vec<(String, u32, String)>>;

#[pyclass(frozen, module = "funcmon._native")]
pub struct StackReader(Mutex<Box<dyn StackSource>>);

#[pymethods]
impl StackReader {
    #[new]
    fn new() -> PyResult<Self> {
        let refusal = || PyRuntimeError::new_err("stacks are not read; funcmon.status() says why");
        Ok(Self(Mutex::new(open_source().ok_or_else(refusal)?)))
    }

    fn threads(&self, py: Python<'_>) -> Vec<u32> {
        py.detach(|| unpoisoned(&self.0).threads())
    }

    fn thread_name(&self, py: Python<'_>, tid: u32) -> Option<String> {
        py.detach(|| unpoisoned(&self.0).thread_name(tid))
    }

    fn gil_holder(&self, py: Python<'_>, after_seconds: f64) -> Option<u32> {
        py.detach(|| {
            sleep(Duration::from_secs_f64(after_seconds));
            unpoisoned(&self.0).gil_holder()
        })
    }

    fn read(&self, py: Python<'_>, tid: u32) -> Stack {
        py.detach(|| unpoisoned(&self.0).read(tid).map(plain))
    }

    fn sample(&self, py: Python<'_>, tid: u32, count: usize, pause_seconds: f64) -> Vec<(Stack, u64)> {
        let once = |_| {
            sleep(Duration::from_secs_f64(pause_seconds));
            let mut source = unpoisoned(&self.0);
            let before_ns = read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID);
            let frames = source.read(tid);
            let used_ns = read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID) - before_ns;
            (frames.map(plain), used_ns)
        };
        py.detach(|| (0..count).map(once).collect())
    }
}

fn plain(frames: &[SourceFrame]) -> Vec<(String, u32, String)> {
    frames.iter().map(|frame| (frame.code.file.clone(), frame.line, frame.code.function.clone())).collect()
}
