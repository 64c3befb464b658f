//! Where a thread's time went.

pub(crate) mod accounts;
mod cgroup;
mod fault_cost;
pub(crate) mod quota;
pub(crate) mod sampler;
pub(crate) mod scheduler;
mod shared_waits;
mod sleeps;
mod switches;
pub(crate) mod tracker;
pub mod waits;

pub use quota::Quota;
