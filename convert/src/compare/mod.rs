//! Presents a comparison of two runs.

pub mod json;
mod step;
pub mod text;
