//! Presents a comparison of two runs.

pub mod json;
pub mod text;
