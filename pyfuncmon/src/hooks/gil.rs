//! Times waits for the GIL, which CPython spends on the two condition variables inside it.

use std::ffi::{CStr, c_ulong, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use libc::{Elf64_Sym, pthread_cond_t, pthread_mutex_t};
use log_format::Part;
use monitor_core::causes::{sleep_site, waits};
use monitor_core::problem::Problem;
use monitor_core::sys::own_memory::OwnMemory;
use pyo3::prelude::*;

use super::elf::Object;
use super::shim::Callbacks;
use super::slot::{self, SlotStatus};

/// CPython's `struct _gil_runtime_state`, from its `interval` on. It is the same from 3.9 to 3.14.
#[repr(C)]
struct Gil {
    interval_us: c_ulong,
    last_holder: usize,
    locked: i32,
    switch_number: c_ulong,
    /// Where a thread waits to take the GIL.
    cond: pthread_cond_t,
    mutex: pthread_mutex_t,
    /// Where a thread that was made to drop the GIL waits for another to take it.
    switch_cond: pthread_cond_t,
    switch_mutex: pthread_mutex_t,
}

// These change only under the GIL. A thread that sees them out of step misses one wait or one scan, and a scan
// that starts afterwards follows each change, so relaxed access is enough.
static ON: AtomicBool = AtomicBool::new(false);
/// The address of the main interpreter's GIL, which a fork does not move. It is only ever compared.
static GIL: AtomicUsize = AtomicUsize::new(0);
/// An address in the code that takes the GIL.
static INTERPRETER: AtomicUsize = AtomicUsize::new(0);

static CALLBACKS: Callbacks = Callbacks { before: began_if_on_the_gil, after: waits::gil_wait_ended };

const CONSEQUENCE: &str = "waits for the GIL count as blocked";

pub fn switch(py: Python<'_>, on: bool) {
    if on && GIL.load(Relaxed) == 0 {
        match locate(py) {
            Ok((gil, interpreter)) => {
                INTERPRETER.store(interpreter, Relaxed);
                GIL.store(gil, Relaxed);
            }
            Err(why) => report(Err(why)),
        }
    }
    ON.store(on && GIL.load(Relaxed) != 0, Relaxed);
}

pub fn is_on() -> bool {
    ON.load(Relaxed)
}

pub fn is_interpreter(object: &Object) -> bool {
    object.contains(INTERPRETER.load(Relaxed))
}

/// Redirects the interpreter's slots, and says how that went.
pub fn hook(interpreter: &Object) -> SlotStatus {
    let redirect = |wanted: &CStr| slot::redirect(interpreter, |name| (name == wanted).then_some(&CALLBACKS));
    let mut slots = redirect(c"pthread_cond_timedwait");
    if slots.redirected > 0 {
        slots.add(&redirect(c"pthread_cond_wait"));
    }
    match slots.error {
        Some(error) => report(Err(&format!("the interpreter was left alone, as {error}"))),
        None if slots.redirected == 0 => report(Err("the interpreter has no pthread_cond_timedwait slot")),
        None => report(Ok(())),
    }
    slots
}

pub fn report(status: Result<(), &str>) {
    waits::set_hook_status(Part::Gil, status.map_err(|why| Problem::new(why, CONSEQUENCE)));
}

/// The main interpreter's GIL, for reading from copies. It needs no hook.
#[derive(Clone, Copy)]
pub struct GilAddress(usize);

impl GilAddress {
    pub fn find(py: Python<'_>) -> Option<Self> {
        locate(py).ok().map(|(gil, _)| Self(gil))
    }

    /// The address of the holder's thread state.
    pub fn holder(self, memory: &mut OwnMemory) -> Option<usize> {
        let mut copy = [0; offset_of!(Gil, switch_number)];
        memory.read(self.0, &mut copy).then_some(())?;
        let locked = i32::from_ne_bytes(*copy[offset_of!(Gil, locked)..].first_chunk()?);
        (locked == 1).then_some(usize::from_ne_bytes(*copy[offset_of!(Gil, last_holder)..].first_chunk()?))
    }
}

pub fn runtime_address() -> Option<usize> {
    definition(c"_PyRuntime").map(|runtime| runtime.start)
}

/// Locks, events and sub-interpreters' own GILs may come through the same slots, with other addresses.
fn began_if_on_the_gil(cond: usize, mutex: usize) -> bool {
    let gil = GIL.load(Relaxed);
    let offsets = (cond.wrapping_sub(gil), mutex.wrapping_sub(gil));
    is_on()
        && (offsets == (offset_of!(Gil, cond), offset_of!(Gil, mutex))
            || offsets == (offset_of!(Gil, switch_cond), offset_of!(Gil, switch_mutex)))
        && waits::gil_wait_began()
}

/// Finds the one place in `_PyRuntime` that looks like a GIL held by this thread, and the code that takes it.
fn locate(py: Python<'_>) -> Result<(usize, usize), &'static str> {
    let (Some(runtime), Some(code)) = (definition(c"_PyRuntime"), definition(c"PyEval_RestoreThread")) else {
        return Err("this interpreter does not export its state");
    };
    let interval_us = switch_interval_us(py).map_err(|_| "sys.getswitchinterval() failed")?;
    // SAFETY: `py` proves that this thread has a thread state.
    let holder = unsafe { pyo3::ffi::PyThreadState_Get() } as usize;

    let starts = runtime.start.next_multiple_of(align_of::<Gil>())..=runtime.end - size_of::<Gil>();
    let mut matches = starts.step_by(align_of::<Gil>()).filter(|address| {
        let gil = *address as *const Gil;
        // SAFETY: the whole candidate lies inside `_PyRuntime`, and is aligned. Other threads may write there,
        // so the reads are volatile, and of integers, for which any value is valid.
        unsafe {
            (&raw const (*gil).last_holder).read_volatile() == holder
                && (&raw const (*gil).interval_us).read_volatile() == interval_us
                && (&raw const (*gil).locked).read_volatile() == 1
        }
    });
    match (matches.next(), matches.next()) {
        (Some(gil), None) => {
            sleep_site::set_gil_memory(gil..gil + size_of::<Gil>());
            Ok((gil, code.start))
        }
        _ => Err("the GIL was not found for certain in this interpreter's state"),
    }
}

fn switch_interval_us(py: Python<'_>) -> PyResult<c_ulong> {
    let seconds: f64 = py.import("sys")?.call_method0("getswitchinterval")?.extract()?;
    Ok((seconds * 1e6).round() as c_ulong)
}

/// The memory of an exported symbol. A PLT entry that stands in for a function is no definition.
fn definition(name: &CStr) -> Option<std::ops::Range<usize>> {
    const RTLD_DL_SYMENT: i32 = 1;
    let mut info = MaybeUninit::uninit();
    let mut symbol: *mut c_void = ptr::null_mut();
    // SAFETY: the name ends in NUL, and both results have room. `symbol` stays null if nothing is found; else
    // it is an entry of the interpreter's, which is never unloaded while it runs.
    let (address, symbol) = unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        libc::dladdr1(address, info.as_mut_ptr(), &raw mut symbol, RTLD_DL_SYMENT);
        (address as usize, symbol.cast::<Elf64_Sym>().as_ref()?)
    };
    (symbol.st_shndx != 0).then(|| address..address + symbol.st_size as usize)
}
