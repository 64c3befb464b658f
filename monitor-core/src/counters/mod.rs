//! Events as `perf` spells them, and how they are counted.

mod counts;

pub use counts::{Counts, MAX_EVENTS};
