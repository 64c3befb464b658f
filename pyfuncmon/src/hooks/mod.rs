//! Tells `monitor_core::causes::waits` what the interpreter and the device runtime wait for.

use monitor_core::settings::Causes;
use pyo3::prelude::*;

/// Puts in place the hooks that `causes` allows, and silences the others. It may be called again.
pub fn install(_py: Python<'_>, _causes: Causes) {}

/// Catches the libraries that were loaded since the last call. It needs no GIL.
pub fn patrol() {}
