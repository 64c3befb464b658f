//! Reads the stacks of a running CPython, 3.9 to 3.14, from copies of its memory.
//!
//! The interpreter is not stopped, so any copy may be torn or stale: every length and loop has a bound, and what
//! does not hold together gives no answer.

#![forbid(unsafe_code)]

mod chain;
mod code;
mod dicts;
mod freed;
mod interpreter;
pub mod layout;
mod lines;
mod memory;
mod reader;
mod snapshot;
mod strings;
mod threads;

pub use freed::FreedCode;
pub use interpreter::{Interpreter, Keys, Types};
pub use memory::Memory;
pub use reader::Reader;

/// Of a deeper stack, the innermost frames are kept.
pub const MAX_FRAMES: usize = 2048;
