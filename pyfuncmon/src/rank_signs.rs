//! Spares a job with no rank the Python code that looks for one, which takes tens of microseconds with cold caches.

use std::sync::Mutex;

use monitor_core::locks::unpoisoned;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// A dictionary and a key. While none of them has a value, the answer stays the same.
type Sign = (Py<PyDict>, Py<PyAny>);

/// Locked only under the GIL, and never while Python code runs: the keys are plain text.
static SIGNS: Mutex<Vec<Sign>> = Mutex::new(Vec::new());

#[pyfunction]
pub fn set_rank_signs(signs: Vec<Sign>) {
    let before = std::mem::replace(&mut *unpoisoned(&SIGNS), signs);
    drop(before);
}

pub fn show_no_change(py: Python<'_>) -> bool {
    let signs = unpoisoned(&SIGNS);
    let is_empty = |(place, key): &Sign| {
        place.bind(py).get_item(key).is_ok_and(|value| value.is_none_or(|value| value.is_none()))
    };
    !signs.is_empty() && signs.iter().all(is_empty)
}
