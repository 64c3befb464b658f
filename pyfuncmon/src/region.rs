//! A with-block.

use std::ffi::CStr;

use monitor_core::recorder::{self, Site, Token, guarded};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyStopIteration;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::extras::Ending;
use crate::fastcall::{self, Answer, Arguments, Method};
use crate::openings::Openings;
use crate::probe::{Probe, threshold};
use crate::{callouts, detail, host};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    module.add_class::<Region>()?;
    fastcall::add(py, Enter)?;
    fastcall::add(py, Exit)?;
    fastcall::add(py, NewRegion)?;
    module.add("region", Bound::new(py, NamedSites(PyDict::new(py).unbind()))?.getattr("region")?)
}

/// From a name to its `Probe`. It holds only names that have their own totals, so it is bounded.
#[pyclass(frozen, module = "funcmon._native")]
struct NamedSites(Py<PyDict>);

impl NamedSites {
    #[inline(always)]
    fn site(&self, name: &Bound<'_, PyAny>) -> PyResult<Site> {
        // Any other key could run the job's code, or have no hash.
        let probes = name.is_exact_instance_of::<PyString>().then(|| self.0.bind(name.py()));
        match probes.map(|probes| probes.get_item(name)).transpose()?.flatten() {
            Some(probe) => Ok(probe.cast_exact::<Probe>()?.get().site.clone()),
            None => Self::new_site(name, probes),
        }
    }

    #[cold]
    fn new_site(name: &Bound<'_, PyAny>, probes: Option<&Bound<'_, PyDict>>) -> PyResult<Site> {
        let probe = Probe::new(name, None, false, None)?;
        let site = probe.site.clone();
        // A name that was cut is not the one that the totals have, and there may be any number of those.
        if let Some(probes) = probes
            && site.has_own_totals()
            && name.eq(site.function_name())?
        {
            probes.set_item(name, probe)?;
        }
        Ok(site)
    }
}

struct NewRegion;

impl Method<4> for NewRegion {
    type Class = NamedSites;
    const NAME: &'static CStr = c"region";

    #[inline(always)]
    fn call<'py>(sites: &Bound<'py, NamedSites>, arguments: Arguments<'_, 'py, 4>) -> Answer<'py> {
        let [name, threshold_ms, tags, device_wait] = arguments;
        let mut site = sites.get().site(&name)?;
        site.threshold = given(&threshold_ms).map(threshold).transpose()?;
        site.device_wait = device_wait.is_truthy()?;
        Region::new(site, given(&tags).map(|tags| tags.clone().unbind())).into_bound_py_any(sites.py())
    }
}

#[inline(always)]
fn given<'a, 'py>(argument: &'a Bound<'py, PyAny>) -> Option<&'a Bound<'py, PyAny>> {
    (!argument.is_none()).then_some(argument)
}

#[pyclass(frozen, module = "funcmon._native")]
pub struct Region {
    site: Site,
    /// Read when a recorded block ends, so the block may still add to them.
    tags: Option<Py<PyAny>>,
    openings: Openings,
}

impl Region {
    #[inline(always)]
    pub fn new(site: Site, tags: Option<Py<PyAny>>) -> Self {
        Self { site, tags, openings: Openings::default() }
    }

    #[inline(always)]
    fn open(&self, py: Python<'_>, suspendable: bool) -> PyResult<()> {
        let ticket = host::enter(py, &self.site, |site| recorder::enter_anywhere(site, suspendable))?;
        ticket.iter().for_each(|ticket| detail::entered(ticket.token()));
        self.openings.add(py, ticket);
        Ok(())
    }

    #[inline(always)]
    fn close<'py>(&self, error: &Bound<'py, PyAny>) -> Answer<'py> {
        let py = error.py();
        let mut result = Ok(());
        if let Some(mut opening) = self.openings.take(py)
            && let Some(ticket) = opening.ticket.take()
        {
            let ending = Ending { tags: self.tags.as_ref().map(|tags| tags.bind(py)), error: given(error) };
            let token = ticket.token();
            guarded(|| {
                ticket.leave(&self.site, |extras, end_ns| {
                    // On another thread, the token stands for another region.
                    let token = if opening.is_on_this_thread() { token } else { Token::MAX };
                    result = ending.describe(py, &self.site, token, extras, end_ns);
                });
            });
        }
        result.and_then(|()| false.into_bound_py_any(py))
    }
}

impl Drop for Region {
    #[inline]
    fn drop(&mut self) {
        if let Some(tags) = self.tags.take() {
            // SAFETY: a region is made only to become a Python object at once, so it is dropped under the GIL.
            unsafe { callouts::release(tags) };
        }
    }
}

struct Enter;

impl Method<0> for Enter {
    type Class = Region;
    const NAME: &'static CStr = c"__enter__";

    #[inline(always)]
    fn call<'py>(region: &Bound<'py, Region>, []: Arguments<'_, 'py, 0>) -> Answer<'py> {
        region.get().open(region.py(), false).map(|()| region.clone().into_any())
    }
}

struct Exit;

impl Method<3> for Exit {
    type Class = Region;
    const NAME: &'static CStr = c"__exit__";

    #[inline(always)]
    fn call<'py>(region: &Bound<'py, Region>, [_, error, _]: Arguments<'_, 'py, 3>) -> Answer<'py> {
        region.get().close(&error)
    }
}

#[pymethods]
impl Region {
    fn __aenter__(this: Bound<'_, Self>) -> PyResult<Ready> {
        this.get().open(this.py(), true).map(|()| Ready(this.into_any().unbind()))
    }

    #[pyo3(signature = (_kind, error, _traceback, /))]
    fn __aexit__(
        &self,
        _kind: Py<PyAny>,
        error: &Bound<'_, PyAny>,
        _traceback: Py<PyAny>,
    ) -> PyResult<Ready> {
        self.close(error).map(|answer| Ready(answer.unbind()))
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
