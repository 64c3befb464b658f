//! What the report says of shapes in time.

use std::mem::discriminant;

use analysis::Analysis;
use analysis::format::{duration, quoted};
use analysis::losses::Loss;
use analysis::patterns::{Pattern, Shape};
use analysis::run::Run;

use crate::document::Sentence;
use crate::phrases;

const MOST_PATTERNS: usize = 3;

/// Each shape is told once for a cause, for the process that it costs most.
pub fn sentences(analysis: &Analysis<'_>) -> Vec<Sentence> {
    let mut told: Vec<&Pattern> = Vec::new();
    for pattern in analysis.stall_analysis.patterns.iter().filter(|pattern| matters(analysis, pattern)) {
        let alike = |other: &&Pattern| {
            other.cause == pattern.cause && discriminant(&other.shape) == discriminant(&pattern.shape)
        };
        if told.len() < MOST_PATTERNS && !told.iter().any(alike) {
            told.push(pattern);
        }
    }
    told.into_iter().map(|pattern| sentence(analysis.run, pattern).into()).collect()
}

fn matters(analysis: &Analysis<'_>, pattern: &Pattern) -> bool {
    let losses = &analysis.losses;
    let is_the_bulk_of = |loss: &Loss| {
        loss.cause == pattern.cause
            && losses.matters(loss)
            && pattern.excess_ns / pattern.calls >= loss.worst.excess_ns / 5
    };
    let only_waits = pattern.function.is_some_and(|id| analysis.ranks.sync_points.contains(&id))
        || pattern.cause.may_be_a_wait() && !analysis.ranks.findings.is_empty();
    match pattern.shape {
        _ if analysis.is_steady() => false,
        Shape::SlowPeriod { .. } => losses.is_much_for_all(pattern.excess_ns) && !only_waits,
        _ => losses.by_cause.iter().any(is_the_bulk_of),
    }
}

fn sentence(run: &Run, pattern: &Pattern) -> String {
    let process = &run.processes[pattern.process];
    let (name, place) = (pattern.function.map(|id| quoted(run.name(id))), phrases::on_process(run, process));
    let within = name.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
    let stalls = format!("The {} stalls{within}{place}", pattern.cause.name());
    match pattern.shape {
        Shape::Periodic { steps: Some(steps), interval_ns } => {
            format!("{stalls} are periodic: every {steps} steps, about {} apart.", duration(interval_ns))
        }
        Shape::Periodic { steps: None, interval_ns } => {
            format!("{stalls} are periodic: every {}.", duration(interval_ns))
        }
        Shape::Growing { first_ns, last_ns } => {
            format!("{stalls} grow as the run goes on, from {} to {}.", duration(first_ns), duration(last_ns))
        }
        Shape::SlowPeriod { steps, start_ns, end_ns, mean_ns, otherwise_ns } => {
            let since = |ns: u64| duration(ns.saturating_sub(process.first_call_ns));
            let when = match steps {
                Some((first, last)) => format!("from step {first} to step {last}"),
                None => format!("from {} to {} after the first record", since(start_ns), since(end_ns)),
            };
            format!(
                "A whole stretch is slow: {when}, {}{place} took {} instead of {}, {}.",
                name.unwrap_or_default(),
                duration(mean_ns),
                duration(otherwise_ns),
                phrases::because(pattern.cause),
            )
        }
    }
}
