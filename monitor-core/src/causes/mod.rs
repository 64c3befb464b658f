//! Where a thread's time went.

mod cgroup;
mod fault_cost;
pub(crate) mod ledger;
pub(crate) mod quota;
pub(crate) mod scheduler;
mod shared_waits;
mod sleeps;
mod switches;
pub(crate) mod tracker;
pub mod waits;
pub(crate) mod watch;

pub use quota::Quota;
