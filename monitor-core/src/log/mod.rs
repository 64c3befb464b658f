//! The log: its format, defined once for the writer and the reader, and how it is written.

pub mod escape;
pub mod meta;
pub mod parse;
pub mod record;
pub(crate) mod writer;

pub use writer::scheduler_job_id;

/// The version of the format that this release writes.
pub const FORMAT_VERSION: u32 = 1;

/// What stands in a line's third pair of brackets when funcmon wrote it.
pub const SOURCE: &str = "funcmon";
