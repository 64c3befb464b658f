//! The line that grew, from the two runs' baselines.

use super::{Change, Verdict};
use crate::cause::Cause;
use crate::run::Run;
use crate::stacks::culprit::Culprit;
use crate::stacks::excerpt::Excerpt;
use crate::stacks::samples::ProcessSamples;

/// Each takes a pass over the calls of a process in both runs.
const MOST_CHANGES: usize = 8;
/// Of more ranks, only the first are looked at.
const MOST_PROCESSES: usize = 8;

/// Gives the first few of the changes that are slowdowns their lines.
pub fn add<'a>(base: &Run, new: &Run, changes: impl Iterator<Item = &'a mut Change>) {
    let is_slower = |change: &&mut Change| {
        matches!(change.verdict, Verdict::Regression | Verdict::Inherited)
            && change.new.mean_ns > change.base.mean_ns
    };
    let mut slower = Vec::from_iter(changes.filter(is_slower).take(MOST_CHANGES));
    let mut found = vec![Vec::new(); slower.len()];
    let pairs = base.job_processes().zip(new.job_processes()).filter(|_| !slower.is_empty());
    for ((base_id, before), (new_id, after)) in pairs.take(MOST_PROCESSES) {
        let samples = [before, after].map(|process| ProcessSamples::around(process, &[]));
        for (change, found) in slower.iter().zip(&mut found) {
            let [usual, own] =
                [(base, base_id, &samples[0]), (new, new_id, &samples[1])].map(|(run, id, samples)| {
                    let function = run.functions.iter().position(|function| function.name == change.name)?;
                    Excerpt::of_process(run, id, samples).in_function(function, |_| true).ok()
                });
            let Some((usual, own)) = usual.zip(own) else { continue };
            let cause = change.cause.unwrap_or(Cause::Unknown);
            found.extend(own.grown(change.new.mean_ns, &usual, change.base.mean_ns, cause));
        }
    }
    for (change, found) in slower.iter_mut().zip(found) {
        change.culprit = odd_one(found);
    }
}

/// Where ranks differ, the many wait for the few, and they do so inside PyTorch.
fn odd_one(found: Vec<Culprit>) -> Option<Culprit> {
    let is_in_torch =
        |it: &Culprit| it.guilty_stack().first().is_some_and(|frame| frame.library() == Some("torch"));
    let alike = |it: &Culprit| found.iter().filter(|other| other.place() == it.place()).count();
    found.iter().filter(|it| it.line().is_some()).min_by_key(|it| (is_in_torch(it), alike(it))).cloned()
}
