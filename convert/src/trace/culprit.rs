//! The `args` that say where a slow call lost its time, or where an open region stands.

use analysis::format::escape_control;
use analysis::stacks::culprit::Culprit;
use analysis::stacks::origin::{ShownFrame, where_in};

use super::json::push_string;
use crate::stack_text;

pub const KEYS: [&str; 6] = ["where", "stack", "waiting_on", "holder", "holder_where", "holder_stack"];

/// Insight takes only flat `args` and cuts a text at a NUL, and Perfetto shows a newline in them as `\n`. So a stack
/// is one line of text.
pub fn push_culprit(out: &mut Vec<u8>, culprit: &Culprit) {
    let place =
        |stack: &[ShownFrame]| where_in(stack).map(|it| escape_control(&stack_text::frame(it)).into());
    let lines = |stack: &[ShownFrame]| {
        let lines = stack_text::lines(stack);
        Some(Vec::from_iter(lines.iter().map(|line| escape_control(&line.text))).join(" ← "))
    };
    let holder = culprit.holder.as_ref();
    let values: [Option<String>; 6] = [
        place(&culprit.stack),
        lines(&culprit.stack),
        culprit.waiting_on.as_deref().map(|text| escape_control(text).into()),
        holder.map(|holder| match &holder.thread {
            Some(name) => format!("Thread {} ({})", holder.tid, escape_control(name)),
            None => format!("Thread {}", holder.tid),
        }),
        holder.and_then(|holder| place(&holder.stack)),
        holder.and_then(|holder| lines(&holder.stack)),
    ];
    for (key, value) in KEYS.into_iter().zip(values) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            [",\"", key, "\":"].iter().for_each(|text| out.extend_from_slice(text.as_bytes()));
            push_string(out, &value);
        }
    }
}
