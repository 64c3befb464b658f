//! What the reader must be told about the interpreter. All addresses stay good in a forked child.

use crate::freed::FreedCode;
use crate::layout::Layout;

#[derive(Clone, Copy)]
pub struct Interpreter {
    pub layout: Layout,
    /// Its `PyInterpreterState`.
    pub state: usize,
    /// `_PyRuntime`.
    pub runtime: usize,
    /// Where the C library keeps a thread's kernel id, from its `pthread_t`. CPython has none before 3.11, and some
    /// later releases keep the parent's after a fork.
    pub tid_offset: usize,
    /// `sys.modules`.
    pub modules: usize,
    pub types: Types,
    pub keys: Keys,
    pub freed: &'static FreedCode,
}

/// The addresses of type objects.
#[derive(Clone, Copy)]
pub struct Types {
    pub code: usize,
    pub bytes: usize,
    pub dict: usize,
}

/// The addresses of the interned strings that lead to a thread's name.
#[derive(Clone, Copy)]
pub struct Keys {
    /// `"threading"`
    pub threading: usize,
    /// `"_active"`
    pub active: usize,
    /// `"_name"`
    pub name: usize,
}
