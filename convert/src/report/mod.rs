//! Presents an [`Analysis`]: as text, as JSON and as a page. The text and the page show the same [`Document`].

mod advice;
mod cores;
mod device_idle;
pub mod findings;
pub(crate) mod flames;
pub mod html;
pub mod json;
pub mod opening;
mod ranks;
mod sections;
mod stacks;
mod steal;
mod time;

use analysis::Analysis;

use crate::document::Document;

/// `logs` is how a command line names the logs, for the commands that the report suggests.
pub fn document(analysis: &Analysis<'_>, logs: &str) -> Document {
    Document { opening: opening::sentences(analysis), sections: sections::all(analysis, logs) }
}
