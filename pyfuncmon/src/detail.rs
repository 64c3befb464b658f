//! Detail on request: what the `detail` setting adds to recorded calls. `_detail.py` gathers it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use log_format::record::{Extras, key};
use monitor_core::recorder::{self, Site, Token};
use monitor_core::settings::Detail;
use pyo3::prelude::*;

use crate::extras::add_pairs;
use crate::host;

/// Memory is read at entry only if the function's last call was long enough to hide the cost.
const WORTH_A_READING_NS: u64 = 100_000;

/// Plain flags that publish nothing.
static ANY_WANTED: AtomicBool = AtomicBool::new(false);
static MEMORY_WANTED: AtomicBool = AtomicBool::new(false);

/// Bytes in use on the host and on the device, where they are known.
type Memory = (Option<i64>, Option<i64>);
/// The address of a function's name.
type FunctionId = usize;

#[derive(Default)]
struct Readings {
    /// Each function's time so far, as of its last entry on this thread.
    time_so_far: HashMap<FunctionId, u64>,
    for_next_entry: Option<(FunctionId, Memory)>,
    by_token: HashMap<Token, (FunctionId, Memory)>,
}

thread_local! {
    /// Never borrowed while Python code runs.
    static READINGS: RefCell<Readings> = RefCell::default();
}

fn readings<T>(work: impl FnOnce(&mut Readings) -> Option<T>) -> Option<T> {
    READINGS.try_with(|readings| work(&mut readings.borrow_mut())).ok().flatten()
}

fn function_id(site: &Site) -> FunctionId {
    site.function_name().as_ptr() as usize
}

/// Called on each thread's first entry after the settings have changed.
pub fn apply(detail: Detail) {
    ANY_WANTED.store(detail != Detail::default(), Relaxed);
    MEMORY_WANTED.store(detail.memory, Relaxed);
    readings(|readings| {
        readings.time_so_far.clear();
        (!detail.memory).then(|| readings.by_token.clear())
    });
}

#[inline(always)]
pub fn is_wanted() -> bool {
    ANY_WANTED.load(Relaxed)
}

/// Called just before each region is entered, so that its cost is not the region's.
#[inline(always)]
pub fn before_entry(py: Python<'_>, site: &Site) -> PyResult<()> {
    if MEMORY_WANTED.load(Relaxed) { read_memory(py, site) } else { Ok(()) }
}

#[cold]
fn read_memory(py: Python<'_>, site: &Site) -> PyResult<()> {
    let (function, now_ns) = (function_id(site), site.time_so_far_ns());
    let before_ns = readings(|readings| readings.time_so_far.insert(function, now_ns));
    let is_worth_it = before_ns.is_none_or(|before_ns| now_ns.abs_diff(before_ns) >= WORTH_A_READING_NS);
    let answer = if is_worth_it { host::ask(py, "memory", ())? } else { None };
    let reading = answer.and_then(|answer| Some((function, answer.extract().ok()?)));
    readings(|readings| std::mem::replace(&mut readings.for_next_entry, reading));
    Ok(())
}

/// Called once the region that [`before_entry`] preceded is open.
#[inline(always)]
pub fn entered(token: Token) {
    #[cold]
    fn keep_reading(token: Token) {
        readings(|readings| match readings.for_next_entry.take() {
            Some(reading) => readings.by_token.insert(token, reading),
            None => readings.by_token.remove(&token),
        });
    }
    if MEMORY_WANTED.load(Relaxed) {
        keep_reading(token);
    }
}

/// Called when a call has been measured and is about to be recorded.
#[inline(always)]
pub fn describe(py: Python<'_>, site: &Site, token: Token, extras: &mut Extras) -> PyResult<()> {
    if is_wanted() { add_details(py, site, token, extras) } else { Ok(()) }
}

#[cold]
fn add_details(py: Python<'_>, site: &Site, token: Token, extras: &mut Extras) -> PyResult<()> {
    let Detail { shapes, stack, module, .. } = recorder::settings().detail;
    let reading = readings(|readings| readings.by_token.remove(&token));
    let at_entry = reading.filter(|(function, _)| *function == function_id(site)).map(|(_, memory)| memory);
    match host::ask(py, "describe_call", (shapes, stack, module, at_entry))? {
        Some(details) => add_pairs(extras, key::DETAIL, &details),
        None => Ok(()),
    }
}
