//! Where a thread's time went.

mod parts;
pub mod waits;

pub use parts::{Evidence, Part, Parts};
