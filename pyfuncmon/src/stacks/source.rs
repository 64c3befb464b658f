//! The recorder's `StackSource`.

use cpython_frames::{Interpreter, Reader};
use monitor_core::problem::Problem;
use monitor_core::stacks::{SourceFrame, StackSource};
use monitor_core::sys::kernel_file::KernelFile;
use monitor_core::sys::own_memory::OwnMemory;
use monitor_core::sys::process::is_main_thread;
use pyo3::prelude::*;

use super::interpreter;
use crate::hooks::GilAddress;

/// What takes the GIL to find out.
#[derive(Clone, Copy)]
pub struct Addresses {
    interpreter: Interpreter,
    gil: Option<GilAddress>,
}

impl Addresses {
    pub fn find(py: Python<'_>) -> Result<Self, Problem> {
        Ok(Self { interpreter: interpreter::describe(py)?, gil: GilAddress::find(py) })
    }
}

/// It shares nothing with other readers, and has no lock.
pub struct PythonStacks {
    reader: Reader<OwnMemory>,
    gil: Option<GilAddress>,
}

impl PythonStacks {
    pub fn open(addresses: Addresses) -> Result<Self, Problem> {
        Ok(Self { reader: Reader::new(OwnMemory::open()?, addresses.interpreter), gil: addresses.gil })
    }
}

impl StackSource for PythonStacks {
    fn threads(&mut self) -> Vec<u32> {
        self.reader.threads()
    }

    fn thread_name(&mut self, tid: u32) -> Option<String> {
        self.reader.thread_name(tid).or_else(|| {
            // As `_host.py` names the threads that `threading` does not know.
            if is_main_thread(tid) {
                return Some("MainThread".into());
            }
            let mut buffer = [0; 64];
            let name = KernelFile::of_thread(tid, "comm").ok()?.read(&mut buffer)?;
            Some(String::from_utf8_lossy(name.strip_suffix(b"\n")?).into())
        })
    }

    fn gil_holder(&mut self) -> Option<u32> {
        let state = self.gil?.holder(self.reader.memory())?;
        self.reader.tid_of(state)
    }

    fn read(&mut self, tid: u32) -> Option<&[SourceFrame]> {
        self.reader.stack(tid)
    }
}
