//! Totals that cover every call of a function, recorded or not.

pub mod distribution;
