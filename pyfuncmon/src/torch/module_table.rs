//! What each module is to funcmon, by its address. Python removes a module's entry before the module is freed.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::probe::Probe;

/// A module whose outermost calls are the phase `forward`.
#[derive(FromPyObject)]
pub struct Model(
    /// A weak reference to the program's own module, inside any that only wrap it.
    pub Py<PyAny>,
    /// The tags that tell it from other models.
    pub Py<PyDict>,
);

pub struct Role {
    /// Whether Python has been asked if it is a model.
    pub is_judged: bool,
    pub model: Option<Model>,
    pub probe: Option<Py<Probe>>,
}

#[derive(Default)]
struct AddressHasher(u64);

impl Hasher for AddressHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|byte| self.write_usize(self.0 as usize ^ usize::from(*byte)));
    }

    /// The table uses the lowest and the highest bits, and a product mixes its middle ones best.
    fn write_usize(&mut self, address: usize) {
        self.0 = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

struct Table(RefCell<HashMap<usize, Role, BuildHasherDefault<AddressHasher>>>);

// SAFETY: it is reached only through functions that take the GIL's token, no Python code runs while it is
// borrowed, and the module refuses to be built for an interpreter without a GIL.
unsafe impl Sync for Table {}

static TABLE: Table = Table(RefCell::new(HashMap::with_hasher(BuildHasherDefault::new())));

/// `read` must run no Python code.
#[inline(always)]
pub fn with_role<T>(_py: Python<'_>, address: usize, read: impl FnOnce(&Role) -> T) -> Option<T> {
    TABLE.0.try_borrow().ok()?.get(&address).map(read)
}

#[pyfunction]
pub fn set_module_role(
    _py: Python<'_>,
    address: usize,
    is_judged: bool,
    model: Option<Model>,
    probe: Option<Py<Probe>>,
) {
    let mut table = TABLE.0.borrow_mut();
    let before = match is_judged || probe.is_some() {
        true => table.insert(address, Role { is_judged, model, probe }),
        false => table.remove(&address),
    };
    drop(table);
    drop(before);
}
