//! The report's first sentences, which are its answer.

use std::collections::BTreeMap;

use analysis::cause::Cause;
use analysis::format::{counted, duration, listed, numbered, percent, quoted};
use analysis::losses::Loss;
use analysis::run::Process;
use analysis::stall_analysis::{Role, UnrecordedSlow};
use analysis::stalls::Wait;
use analysis::{Analysis, OpenCall, total};
use indicatif::HumanCount;

use super::{patterns, ranks};
use crate::document::Sentence;
use crate::phrases;

const MOST_CAUSES: usize = 5;
const MOST_HANGS: usize = 3;
/// A function needs a first call, which is warm-up, and two more to tell a slow one from a usual one.
const LEAST_CALLS_TO_JUDGE: u64 = 3;

pub fn sentences(analysis: &Analysis<'_>) -> Vec<Sentence> {
    let mut sentences = hangs(analysis);
    if stragglers_lead(analysis) {
        sentences.extend(ranks::sentences(analysis).into_iter().chain(beside_stragglers(analysis)));
    } else {
        sentences.extend(stalls(analysis).into_iter().chain(ranks::sentences(analysis)));
    }
    sentences.extend(
        analysis
            .ranks
            .slower_groups
            .first()
            .map(|slower_groups| phrases::slower_groups(analysis.run, slower_groups).into()),
    );
    sentences.extend(ranks::is_rank_zero_work(analysis));
    sentences.extend(in_workers(analysis));
    sentences.extend(waits_for_threads(analysis));
    sentences.extend(patterns::sentences(analysis));
    sentences.extend(overheads(analysis));
    sentences.extend(super::cores::sentence(analysis));
    // A profile tells of the device better than the host's waits do.
    sentences.extend(device(analysis).filter(|_| analysis.device_idle.devices.is_empty()));
    sentences.extend(super::device_idle::sentences(analysis));
    sentences.extend(lost_records(analysis));
    sentences
}

fn lost_records(analysis: &Analysis<'_>) -> Option<Sentence> {
    let run = analysis.run;
    let dropped = format!("The logs lack {} that had to be dropped", counted(run.dropped(), "record"));
    let text = match UnrecordedSlow::summed(run, &analysis.stall_analysis.lost_slow) {
        _ if run.dropped() == 0 => return None,
        Some((calls, function)) => format!(
            "{dropped}. The totals show at least {} besides, most of all in {}.",
            counted(calls, "slow call"),
            quoted(run.name(function))
        ),
        None => format!("{dropped}, so there may be more."),
    };
    Some(text.into())
}

/// What a straggler costs, it costs every rank.
fn stragglers_lead(analysis: &Analysis<'_>) -> bool {
    let losses = &analysis.losses;
    let leads =
        |cost_ns: u64| losses.slight || cost_ns >= losses.lost_ns() / losses.processes.max(1) as u64 / 2;
    analysis.ranks.findings.first().is_some_and(|finding| leads(finding.cost_ns))
}

/// The function that the fewest ranks hang in comes first: the others are likely to be waiting for those.
fn hangs(analysis: &Analysis<'_>) -> Vec<Sentence> {
    let mut by_name: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for call in analysis.open.iter().filter(|call| call.innermost) {
        by_name.entry(&call.region.function).or_default().push(call);
    }
    let mut groups: Vec<_> = by_name.into_iter().collect();
    groups.sort_by_key(|(_, calls)| (calls.len(), std::cmp::Reverse(calls[0].open_ns)));
    let sentence = |(name, calls): (&str, Vec<&OpenCall<'_>>)| {
        let mut ranks: Vec<_> =
            calls.iter().map(|call| call.process.rank).filter(|rank| *rank >= 0).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let place = match ranks.len() {
            0 | 1 if calls[0].process.rank < 0 => format!("in {}", phrases::process(calls[0].process)),
            0 | 1 => format!("on {}", phrases::process(calls[0].process)),
            _ => format!("on {}", numbered("rank", &ranks)),
        };
        let (name, step, open) = (quoted(name), calls[0].region.step, duration(calls[0].open_ns));
        format!(
            "{name} never ended {place}: it began in step {step}, and was still open {open} later, when the log stops."
        )
    };
    groups.into_iter().take(MOST_HANGS).map(|group| sentence(group).into()).collect()
}

fn stalls(analysis: &Analysis<'_>) -> Option<Sentence> {
    let (run, losses) = (analysis.run, &analysis.losses);
    let calls = total(analysis.stall_analysis.functions.iter().map(|function| function.calls));
    let can_judge =
        run.processes.iter().flat_map(|p| &p.functions).any(|f| f.calls() >= LEAST_CALLS_TO_JUDGE);
    let (lost_ns, slow_calls) = (losses.lost_ns(), counted(losses.slow_calls(), "slow call"));
    let share = match losses.processes {
        _ if lost_ns > losses.span_ns => "over several threads".into(),
        1 if run.processes.iter().any(Process::has_steps_filtered) => {
            format!("{} of the {} of these steps", percent(lost_ns, losses.span_ns), duration(losses.span_ns))
        }
        1 if run.processes.iter().any(|process| process.clipped && !process.worker) => {
            format!("{} of the run's last {}", percent(lost_ns, losses.span_ns), duration(losses.span_ns))
        }
        1 => format!("{} of the {} run", percent(lost_ns, losses.span_ns), duration(losses.span_ns)),
        many => {
            format!("{} of the time of {}", percent(lost_ns, losses.span_ns), counted(many as u64, "process"))
        }
    };
    let among = match analysis.ranks.compared {
        ranks @ 1.. if analysis.ranks.findings.is_empty() => {
            let among = if analysis.ranks.slower_groups.is_empty() { "" } else { " among its like" };
            format!(" None of the {ranks} ranks is a straggler{among}.")
        }
        _ => String::new(),
    };
    // The totals also count calls whose records are gone, and those were not judged.
    let (judged, steady) = match run.processes.iter().any(Process::lacks_records) && !run.calls_filtered {
        true => {
            let covered = run.processes.iter().flat_map(|process| &process.functions).map(|f| f.calls());
            (total(covered), "What is left of the records is steady")
        }
        false => (calls, "The run is steady"),
    };
    let text = match (lost_ns, analysis.is_steady()) {
        _ if calls == 0 && !analysis.open.is_empty() => return None,
        _ if calls == 0 && run.filtered => "No call matches the filters.".into(),
        _ if calls == 0 => "There are no calls to report on.".into(),
        (0, true) if !can_judge => {
            format!("There are too few calls to tell slow from usual: {}.", counted(calls, "call"))
        }
        (0, true) => format!("{steady}: no stall in {}.{among}", counted(judged, "call")),
        (_, true) => format!(
            "{steady}: {slow_calls} of {} cost only {}, {share}.{among}",
            HumanCount(judged),
            duration(lost_ns)
        ),
        (0, false) if analysis.stall_analysis.unrecorded_slow.is_empty() => return None,
        (0, false) => "Some calls were slow, but none of them reached its threshold and was recorded.".into(),
        (_, false) => {
            let text = format!("Stalls cost {}, {share}, in {slow_calls}.{among}", duration(lost_ns));
            return Some(Sentence { text, details: causes(analysis, &losses.by_cause) });
        }
    };
    Some(text.into())
}

/// The stragglers' own stalls have been told already.
fn beside_stragglers(analysis: &Analysis<'_>) -> Option<Sentence> {
    let told = |loss: &Loss| {
        let mut stragglers = analysis.ranks.stragglers.iter();
        let worst = &loss.functions[0].worst;
        stragglers.any(|row| {
            let is_inside = row.process == worst.process && worst.inside == Some(row.function);
            is_inside
                || row.function == worst.function && (row.cause == loss.cause || row.process == worst.process)
        })
    };
    let losses = &analysis.losses;
    let others: Vec<_> =
        losses.by_cause.iter().filter(|loss| losses.matters(loss) && !told(loss)).cloned().collect();
    let text = "Other stalls, summed over the ranks:".into();
    (!others.is_empty()).then(|| Sentence { text, details: causes(analysis, &others) })
}

fn causes(analysis: &Analysis<'_>, losses: &[Loss]) -> Vec<String> {
    let run = analysis.run;
    let line = |loss: &Loss| {
        let main = loss.functions.iter().filter(|cost| cost.excess_ns >= loss.functions[0].excess_ns / 10);
        let reason = match (phrases::cause(loss.cause), loss.second_part()) {
            (cause, Some((part, ns))) => {
                format!("mostly to {cause}, with {} of {},", duration(ns), part.name())
            }
            (cause, None) => format!("to {cause}"),
        };
        let (worst, process) = (&loss.worst, &run.processes[loss.worst.process]);
        let step = phrases::in_step(process, worst.step);
        let inside =
            worst.inside.map(|id| format!(", mostly in {}", quoted(run.name(id)))).unwrap_or_default();
        let awaited =
            worst.waited_for.map(|wait| format!(", waiting for {}", phrases::awaited(run, worst, wait)));
        format!(
            "{} went {reason} {} {}: {}{} {} instead of {}{step}{}{inside}{}.",
            duration(loss.excess_ns),
            if main.clone().count() < loss.functions.len() { "mainly in" } else { "in" },
            phrases::functions(run, main.map(|cost| cost.worst.function)),
            counted(loss.calls, "call"),
            if loss.calls == 1 { " of" } else { ", the worst" },
            duration(worst.duration_ns),
            duration(worst.typical_ns),
            phrases::on_process(run, process),
            awaited.unwrap_or_default(),
        )
    };
    let (mut told, mut rest): (Vec<_>, Vec<_>) =
        losses.iter().partition(|loss| analysis.losses.matters(loss));
    if told.is_empty() && !rest.is_empty() {
        told.push(rest.remove(0));
    }
    rest.splice(0..0, told.drain(MOST_CAUSES.min(told.len())..));
    let mut lines: Vec<_> = told.into_iter().map(line).collect();
    if !rest.is_empty() {
        let rest_ns = total(rest.iter().map(|loss| loss.excess_ns));
        let names: Vec<_> = rest.iter().map(|loss| loss.cause.name().to_owned()).collect();
        lines.push(format!("{} went to smaller causes: {}.", duration(rest_ns), listed(&names)));
    }
    lines
}

fn in_workers(analysis: &Analysis<'_>) -> Option<Sentence> {
    let losses = &analysis.losses;
    let mattering: Vec<_> = losses.in_workers.iter().filter(|loss| losses.matters(loss)).cloned().collect();
    let text = "Worker processes stalled, which costs the job only while it waits for them:".into();
    (!mattering.is_empty()).then(|| Sentence { text, details: causes(analysis, &mattering) })
}

fn waits_for_threads(analysis: &Analysis<'_>) -> Option<Sentence> {
    let cost = analysis.stall_analysis.costs.iter().find(|cost| cost.role == Role::WaitedForThread)?;
    let wait =
        cost.worst.waited_for.filter(|wait| matches!(wait, Wait::Thread { .. }) && !analysis.is_steady())?;
    let text = format!(
        "{} lost {} ({}) in {} while {} stalled; that time is counted once.",
        quoted(analysis.run.name(cost.worst.function)),
        duration(cost.excess_ns),
        cost.worst.cause.name(),
        counted(cost.calls, "call"),
        phrases::awaited(analysis.run, &cost.worst, wait),
    );
    Some(text.into())
}

fn overheads<'a>(analysis: &'a Analysis<'_>) -> impl Iterator<Item = Sentence> + 'a {
    analysis.losses.overheads.iter().map(|overhead| {
        let text = format!(
            "Apart from any stall, {} of the time goes to {}, most of all in {}.",
            percent(overhead.total_ns, analysis.losses.span_ns.max(overhead.total_ns)),
            phrases::cause(Cause::Part(overhead.part)),
            quoted(analysis.run.name(overhead.function)),
        );
        text.into()
    })
}

/// Ranks that wait for a straggler do so in the device's name too, so then it cannot be called the limit.
fn device(analysis: &Analysis<'_>) -> Option<Sentence> {
    let losses = &analysis.losses;
    let most_ns = losses.device_waits.first()?.1;
    let main = losses.device_waits.iter().filter(|(_, ns)| *ns >= most_ns / 10).map(|(id, _)| *id);
    let waits = format!(
        "host waits for the device for {} of the time, in {}",
        percent(losses.device_ns.min(losses.span_ns), losses.span_ns),
        phrases::functions(analysis.run, main),
    );
    let text = match analysis.ranks.stragglers.is_empty() {
        true if losses.device_is_the_limit() => {
            format!("The device is the limit: the {waits}. Faster host code would mostly wait longer.")
        }
        true if losses.device_ns > losses.span_ns / 10 => format!("The {waits}."),
        _ => return None,
    };
    Some(text.into())
}
