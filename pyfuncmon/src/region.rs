//! A with-block. One object may be open several times at once: nested, or on several threads or tasks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use monitor_core::recorder::{self, Site, Ticket, guarded};
use pyo3::exceptions::PyStopIteration;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use pyo3::{IntoPyObjectExt, ffi, intern};

use crate::extras::Ending;
use crate::probe::{Probe, threshold};
use crate::{detail, host};

/// From a name to its `Probe`. It holds only names that have their own totals, so it is bounded.
static PROBES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    PROBES.get_or_init(module.py(), || PyDict::new(module.py()).unbind());
    module.add_class::<Region>()?;
    module.add_function(wrap_pyfunction!(region, module)?)
}

#[pyfunction]
#[pyo3(signature = (name, threshold_ms, tags, device_wait, /))]
fn region(
    name: &Bound<'_, PyAny>,
    threshold_ms: Option<&Bound<'_, PyAny>>,
    tags: Option<Py<PyAny>>,
    device_wait: &Bound<'_, PyAny>,
) -> PyResult<Region> {
    let mut site = site_named(name)?;
    (site.threshold, site.device_wait) = (threshold_ms.map(threshold).transpose()?, device_wait.is_truthy()?);
    Ok(Region::new(site, tags))
}

#[inline]
fn site_named(name: &Bound<'_, PyAny>) -> PyResult<Site> {
    let py = name.py();
    let probes =
        PROBES.get(py).filter(|_| name.is_exact_instance_of::<PyString>()).map(|probes| probes.bind(py));
    if let Some(probe) = probes.map(|probes| probes.get_item(name)).transpose()?.flatten() {
        return Ok(probe.cast_exact::<Probe>()?.get().site.clone());
    }
    let probe = Probe::new(name, None, false, None)?;
    let site = probe.site.clone();
    // A name that was cut is not the one that the totals have, and there may be any number of those.
    if let Some(probes) =
        probes.filter(|_| site.has_own_totals() && name.eq(site.function_name()).unwrap_or(false))
    {
        probes.set_item(name, probe)?;
    }
    Ok(site)
}

struct Opening {
    /// `None` if monitoring was off.
    ticket: Option<Ticket>,
    thread: libc::pthread_t,
    /// The generator or coroutine that entered. Finding it is dear, so the first opening does without.
    task: Option<usize>,
}

#[derive(Default)]
struct Openings {
    first: Option<Opening>,
    later: Vec<Opening>,
}

impl Openings {
    fn take(&mut self, task: Option<usize>) -> Option<Opening> {
        let thread = this_thread();
        let last = |wanted: &dyn Fn(&Opening) -> bool| self.later.iter().rposition(wanted);
        let first_is_here = self.first.as_ref().is_some_and(|first| first.thread == thread);
        let own = last(&|opening| opening.thread == thread && opening.task == task);
        let on_this_thread = || last(&|opening| opening.thread == thread).filter(|_| !first_is_here);
        match own.or_else(on_this_thread) {
            Some(index) => Some(self.later.remove(index)),
            None => self.first.take().or_else(|| self.later.pop()),
        }
    }
}

#[pyclass(frozen, module = "funcmon._native")]
pub struct Region {
    site: Site,
    /// Read when a recorded block ends, so the block may still add to them.
    tags: Option<Py<PyAny>>,
    /// Never held while Python code runs.
    openings: Mutex<Openings>,
}

impl Region {
    #[inline]
    pub fn new(site: Site, tags: Option<Py<PyAny>>) -> Self {
        Self { site, tags, openings: Mutex::default() }
    }

    #[inline]
    fn openings(&self) -> MutexGuard<'_, Openings> {
        self.openings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn open(&self, py: Python<'_>, suspendable: bool) -> PyResult<()> {
        let ticket = host::enter(py, &self.site, |site| recorder::enter_anywhere(site, suspendable))?;
        ticket.iter().for_each(|ticket| detail::entered(ticket.token()));
        let mut opening = Opening { ticket, thread: this_thread(), task: None };
        let mut openings = self.openings();
        if openings.first.is_none() && openings.later.is_empty() {
            openings.first = Some(opening);
        } else {
            drop(openings);
            opening.task = this_task(py);
            self.openings().later.push(opening);
        }
        Ok(())
    }

    #[inline]
    fn close(&self, error: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = error.py();
        let mut openings = self.openings();
        let opening = if openings.later.is_empty() {
            let first = openings.first.take();
            drop(openings);
            first
        } else {
            drop(openings);
            let task = this_task(py);
            self.openings().take(task)
        };
        let Some(Opening { ticket: Some(ticket), thread, .. }) = opening else { return Ok(false) };
        let ending = Ending {
            tags: self.tags.as_ref().map(|tags| tags.bind(py)),
            error: (!error.is_none()).then_some(error),
        };
        let (token, mut result) = (ticket.token(), Ok(()));
        guarded(|| {
            ticket.leave(&self.site, |extras, end_ns| {
                // On another thread, the token stands for another region.
                let token = if thread == this_thread() { token } else { recorder::Token::MAX };
                result = ending.describe(py, &self.site, token, extras, end_ns)
            })
        });
        result.map(|()| false)
    }
}

#[pymethods]
impl Region {
    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().open(this.py(), false).map(|()| this)
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        self.close(error)
    }

    fn __aenter__(this: Bound<'_, Self>) -> PyResult<Ready> {
        this.get().open(this.py(), true).map(|()| Ready(this.into_any().unbind()))
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __aexit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<Ready> {
        self.close(error)?.into_py_any(error.py()).map(Ready)
    }
}

/// An awaitable that has its result at once, under any event loop.
#[pyclass(frozen, module = "funcmon._native")]
struct Ready(Py<PyAny>);

#[pymethods]
impl Ready {
    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<()>> {
        Err(PyStopIteration::new_err((self.0.clone_ref(py),)))
    }
}

#[inline]
fn this_thread() -> libc::pthread_t {
    // SAFETY: it always succeeds, and touches nothing.
    unsafe { libc::pthread_self() }
}

/// The address of the calling frame, if that is a generator's or a coroutine's.
#[cold]
fn this_task(py: Python<'_>) -> Option<usize> {
    // SAFETY: the GIL is held. The result is null or a borrowed reference to the running frame.
    let frame = unsafe { Bound::from_borrowed_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }?;
    let flags = frame.getattr(intern!(py, "f_code")).and_then(|code| code.getattr(intern!(py, "co_flags")));
    let suspends = ffi::CO_GENERATOR | ffi::CO_COROUTINE | ffi::CO_ASYNC_GENERATOR;
    (flags.ok()?.extract::<i32>().ok()? & suspends != 0).then_some(frame.as_ptr() as usize)
}
