//! What `funcmon dump` prints.

pub mod json;
pub mod text;
