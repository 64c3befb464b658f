//! The data of the page's flame graph, which stays small however large the run is.

use analysis::Analysis;
use analysis::format::{counted, escape_control, percent};
use analysis::run::{ProcessId, Run};
use analysis::stacks::flame::{self, FlameGraph, Label, ROOT, View};
use analysis::stall_analysis::{MOST_LISTED, Role, StallAnalysis};
use anyhow::Result;
use foldhash::HashMap;
use serde_json::{Value, json};

use crate::folded::{state_name, title};

/// So many processes are read for their slow calls, and for the whole run so many main ones and so many workers.
const MOST_WITH_SLOW_CALLS: usize = 32;
const MOST_OF_WHOLE_RUN: usize = 16;
const MOST_NODES: usize = 3000;
const MOST_CHARACTERS: usize = 160;

/// Null if there are no samples.
pub fn data(analysis: &Analysis<'_>) -> Result<Value> {
    let run = analysis.run;
    let mut selections = flame::slow_calls(&analysis.stall_analysis, MOST_WITH_SLOW_CALLS);
    let [mains, workers] = [false, true].map(|worker| with_samples(run, worker));
    // Both are thinned alike, so that each keeps its share.
    let stride = mains.len().max(workers.len()).div_ceil(MOST_OF_WHOLE_RUN).max(1);
    let chosen = Vec::from_iter(mains.iter().step_by(stride).chain(workers.iter().step_by(stride)));
    chosen.iter().for_each(|id| selections.entry(**id).or_default().whole_run = true);
    let mut graph = FlameGraph::of(run, &selections)?;
    if [View::SlowCalls, View::WholeRun].map(|view| graph.total_ns(view)) == [0, 0] {
        return Ok(Value::Null);
    }

    let mut notes = Vec::from_iter(coverage(&analysis.stall_analysis, &graph));
    let is_left_out = |id| selections.get(&id).is_none_or(|selection| selection.slow_calls.is_empty());
    let mut is_partial = analysis.stall_analysis.worst_calls().any(|stall| is_left_out(stall.process));
    if is_partial {
        notes.push(format!("Slow calls are read from the {MOST_WITH_SLOW_CALLS} processes with the worst."));
    }
    if stride > 1 {
        let all = counted((mains.len() + workers.len()) as u64, "process");
        notes.push(format!("The whole run is that of {} of the {all}, evenly chosen.", chosen.len()));
        is_partial = true;
    }
    if let Some(flatter) = graph.without_recursion() {
        notes.push("Recursion is cut to two turns.".into());
        (graph, is_partial) = (flatter, true);
    }
    if let Some((smaller, share)) = graph.pruned(MOST_NODES) {
        let share = percent((share * 1e6) as u64, 1_000_000);
        notes.push(format!(
            "The smallest boxes are left out ({share} at most), and their time stays in their callers."
        ));
        (graph, is_partial) = (smaller, true);
    }
    notes.extend(is_partial.then(|| "`funcmon stacks` writes the stacks in full.".into()));

    let (mut frames, mut positions, mut nodes) = (Vec::new(), HashMap::default(), Vec::new());
    for (at, node) in graph.nodes.iter().enumerate() {
        let position = *positions.entry(node.label).or_insert_with(|| {
            frames.push(frame(&graph.labels[node.label]));
            frames.len() - 1
        });
        let [slow_ms, all_ms] = node.own_ns.map(|ns| ns.div_ceil(1000) as f64 / 1e3);
        nodes.push(json!([(at != ROOT).then_some(node.parent), position, slow_ms, all_ms]));
    }
    Ok(json!({"frames": frames, "nodes": nodes, "note": notes.join(" ")}))
}

/// A sentence, if some slow calls are not in the graph.
pub fn coverage(stalls: &StallAnalysis, graph: &FlameGraph) -> Option<String> {
    let costs = stalls.costs.iter().filter(|cost| cost.role != Role::WaitedForRank);
    let slow_calls = analysis::total(costs.map(|cost| cost.calls));
    let why = match stalls.stalls.len() {
        MOST_LISTED.. => format!("Only the worst {} are read", counted(MOST_LISTED as u64, "call")),
        _ => "A short call may have none".into(),
    };
    let (sampled, all) = (indicatif::HumanCount(graph.sampled_calls), counted(slow_calls, "slow call"));
    (graph.sampled_calls < slow_calls)
        .then(|| format!("Samples of {sampled} of the {all} are included. {why}."))
}

fn with_samples(run: &Run, worker: bool) -> Vec<ProcessId> {
    let is_wanted = |id: &usize| run.processes[*id].worker == worker && run.processes[*id].has_samples();
    (0..run.processes.len()).filter(is_wanted).collect()
}

/// Its `kind` is the name of its colour.
fn frame(label: &Label) -> Value {
    let name = tidy(&title(label));
    match label {
        Label::Root | Label::Workers => json!({"kind": "group", "name": name}),
        Label::State(state, _) => json!({"kind": state_name(*state), "name": name}),
        Label::Holder(_) => json!({"kind": "gil", "name": name}),
        Label::Code(shown) => json!({
            "kind": if shown.is_users() { "user" } else { "library" },
            "name": name,
            "file": tidy(shown.short_file()),
            "line": shown.frame.line,
            "library": shown.library().map(tidy),
        }),
    }
}

/// A user's text on one line, and cut in the middle if it is very long.
pub fn tidy(text: &str) -> String {
    let mut characters = Vec::from_iter(escape_control(text).chars());
    if characters.len() > MOST_CHARACTERS {
        characters.splice(MOST_CHARACTERS / 2..characters.len() - MOST_CHARACTERS / 2, ['…']);
    }
    characters.into_iter().collect()
}
