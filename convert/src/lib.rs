//! funcmon's commands. They run after the job, or beside it, and never inside it.

pub mod analysis;
pub mod cli;
mod compare;
mod doctor;
mod export;
mod launch;
pub mod profiles;
pub mod read;
pub mod report;
mod top;
pub mod trace;
pub mod words;
