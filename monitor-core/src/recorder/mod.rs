//! Times regions on the job's threads, and hands the calls that are wanted to the log.
//!
//! A region's entry gives a token and its exit takes it, so regions need not end in order.

mod background;
mod calls;
mod fork;
mod lifecycle;
pub(crate) mod open_table;
pub(crate) mod recording;
mod site;
mod span;
pub(crate) mod state;
mod thread;

pub use calls::{
    Entry, Ticket, Token, enter, enter_anywhere, interrupted_token, leave, prepare_thread, thread_has_name,
};
pub use fork::{fork_ended, fork_is_coming};
pub use lifecycle::*;
pub use site::Site;
pub use span::Span;
pub use state::warn;
