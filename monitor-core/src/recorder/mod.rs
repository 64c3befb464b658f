//! Times regions on the job's threads, and hands the calls that are wanted to the log.
//!
//! A region's entry gives a token and its exit takes it, so regions need not end in order.

mod background;
mod calls;
mod ended;
mod fork;
mod guard;
mod instruments;
mod lifecycle;
pub(crate) mod open_table;
mod prepare;
pub(crate) mod recording;
mod report;
mod requests;
mod site;
mod span;
pub(crate) mod state;
mod thread;
mod ticket;

pub use calls::{Entry, Token, enter, interrupted_token, leave};
pub use fork::{fork_ended, fork_is_coming};
pub use guard::guarded;
pub use lifecycle::*;
pub use prepare::{prepare_thread, thread_has_name};
pub use report::{Report, report};
pub use site::Site;
pub use span::Span;
pub use state::warn;
pub use ticket::{Ticket, enter_anywhere};
