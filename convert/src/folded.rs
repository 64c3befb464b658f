//! Folded stacks, as speedscope and flamegraph.pl read them: `outer;inner microseconds` on each line.

use std::collections::BTreeMap;
use std::io::{self, Write};

use analysis::format::escape_control;
use analysis::stacks::flame::{FlameGraph, Label, View};
use log_format::stacks::ThreadState;

use crate::stack_text;

/// Gives the number of stacks. Each comes once, and those that begin alike stand together.
pub fn write(graph: &FlameGraph, view: View, out: &mut impl Write) -> io::Result<u64> {
    let names = Vec::from_iter(graph.labels.iter().map(|label| match label {
        Label::Code(shown) => frame_name(&stack_text::frame(shown)),
        other => frame_name(&format!("[{}]", title(other))),
    }));
    let mut stacks = BTreeMap::<_, u64>::new();
    for (at, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.own_ns[view as usize] > 0) {
        let mut stack = Vec::from_iter(graph.path(at).map(|node| &*names[graph.nodes[node].label]));
        stack.reverse();
        if stack.is_empty() {
            stack.push("[no frame of the job]");
        }
        let ns = stacks.entry(stack).or_default();
        *ns = ns.saturating_add(node.own_ns[view as usize]);
    }
    for (stack, ns) in &stacks {
        writeln!(out, "{} {}", stack.join(";"), ns.div_ceil(1000))?;
    }
    Ok(stacks.len() as u64)
}

/// What a box of a flame graph is called. It may hold anything that a user wrote.
pub fn title(label: &Label) -> String {
    match label {
        Label::Root => "all".into(),
        Label::Workers => "workers".into(),
        Label::Code(shown) => shown.frame.function.clone(),
        Label::State(state, None) => state_name(*state).into(),
        Label::State(state, Some(waiting_on)) => format!("{}: {waiting_on}", state_name(*state)),
        Label::Holder(thread) if thread.is_empty() => "held by another thread".into(),
        Label::Holder(thread) => format!("held by the thread {thread}"),
    }
}

/// The name of the cause that goes with it.
pub fn state_name(state: ThreadState) -> &'static str {
    match state {
        ThreadState::Cpu => "cpu",
        ThreadState::Gc => "gc",
        ThreadState::Device => "device",
        ThreadState::Gil => "gil",
        ThreadState::Io => "io",
        ThreadState::Blocked => "blocked",
        ThreadState::Unknown => "unknown",
    }
}

/// The format has no escapes. Each name ends in a bracket, so none is taken for a count.
fn frame_name(text: &str) -> String {
    escape_control(text).replace(';', r"\x3b")
}
