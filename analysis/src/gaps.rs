//! What the logs lack: records that were lost or never made, and what the hosts could not measure.

use std::collections::BTreeMap;

use super::run::{Process, Run};
use super::survey::{Survey, UnrecordedSlow};
use crate::format::{counted, listed, numbered, quoted};

pub fn warnings(run: &Run, survey: &Survey) -> Vec<String> {
    let mut warnings = Vec::new();
    if run.dropped() > 0 {
        let losers = run.processes.iter().filter(|process| process.dropped > 0 && process.rank >= 0);
        let mut ranks: Vec<_> = losers.map(|process| process.rank).collect();
        ranks.dedup();
        let place =
            if ranks.is_empty() { String::new() } else { format!(" on {}", numbered("rank", &ranks)) };
        warnings.push(format!(
            "{} dropped{place}, by a full queue, a full disk or max_log_mb; the totals still count those \
             calls, but slow ones among them are not listed; raise threshold_ms or set it to auto",
            counted(run.dropped(), "record"),
        ));
    }
    let rotated = run.processes.iter().filter(|process| process.clipped && !process.worker);
    if let Some(step) = rotated.filter_map(|process| process.clipped_step).max() {
        warnings.push(format!(
            "the logs' oldest parts are gone, and some records begin only in step {step}; stalls, stragglers \
             and shares of time cover what is left; raise max_log_mb to keep more"
        ));
    }
    if let Some((calls, function)) = UnrecordedSlow::summed(run, &survey.unrecorded_slow) {
        warnings.push(format!(
            "the totals show {} with no record, and so no cause, most of all in {}; \
             lower threshold_ms or set it to auto",
            counted(calls, "slow call"),
            quoted(run.name(function)),
        ));
    }
    warnings
}

pub fn unmeasured(run: &Run) -> Vec<String> {
    /// Reasons that name a host or a path differ from process to process.
    const MOST_REASONS: usize = 12;

    let mut subjects: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for status in run.processes.iter().filter_map(|process| process.status.as_ref()) {
        let lost = status.causes.iter().chain(&status.events).filter(|(_, reason)| *reason != "ok");
        for (subject, reason) in lost {
            let subjects = subjects.entry(reason).or_default();
            if !subjects.contains(&subject.as_str()) {
                subjects.push(subject);
            }
        }
        let reasons =
            || status.causes.values().chain(status.events.values()).filter(|reason| *reason != "ok");
        for note in status.notes.iter().filter(|note| !reasons().any(|reason| note.contains(reason))) {
            subjects.entry(note).or_default();
        }
    }
    let line = |(reason, subjects): (&str, Vec<&str>)| match subjects.as_slice() {
        [] => reason.to_owned(),
        _ => format!("{}: {reason}", listed(&subjects.into_iter().map(Into::into).collect::<Vec<_>>())),
    };
    let mut lines: Vec<_> = subjects.into_iter().take(MOST_REASONS).map(line).collect();
    let has_totals = |process: &Process| process.functions.iter().all(|f| f.unrecorded.is_some());
    let without = run.processes.iter().filter(|process| !has_totals(process)).count();
    if without > 0 {
        let whose = match without == run.processes.len() {
            true => "the logs have no totals".into(),
            false => format!(
                "totals are missing for {} of {}",
                without,
                counted(run.processes.len() as u64, "process")
            ),
        };
        lines.push(format!("calls under the threshold: {whose}, so their figures cover recorded calls only"));
    }
    lines
}
