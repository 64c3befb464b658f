//! Detail on request: what the `detail` setting adds to recorded calls.

use monitor_core::log::record::Extras;
use monitor_core::recorder::{Site, Token};
use monitor_core::settings::Detail;
use pyo3::prelude::*;

/// Called on each thread's first entry after the settings have changed.
pub fn take_up(_detail: Detail) {}

/// Called just before each region is entered, so that its cost is not the region's.
#[inline(always)]
pub fn before_entry(_py: Python<'_>, _site: &Site) -> PyResult<()> {
    Ok(())
}

/// Called when a call has been measured and is about to be recorded.
#[inline(always)]
pub fn describe(_py: Python<'_>, _site: &Site, _token: Token, _extras: &mut Extras) -> PyResult<()> {
    Ok(())
}
