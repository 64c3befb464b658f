//! What the report says of the ranks that hold the others up.

use analysis::Analysis;
use analysis::findings::Finding;
use analysis::format::{counted, duration, numbered, shortened};
use analysis::ranks::StragglerPattern;
use analysis::stall_analysis::Role;

use crate::document::Sentence;
use crate::phrases;

/// `position` is the group's among all.
pub fn sentence(analysis: &Analysis<'_>, finding: &Finding, position: usize) -> Sentence {
    let (run, group) = (analysis.run, &analysis.ranks.groups[position]);
    let rows = || group.rows.iter().map(|row| &analysis.ranks.stragglers[*row]);
    let worst = &analysis.ranks.stragglers[group.rows[0]];
    let (ranks, many) = (numbered("Rank", &group.ranks), group.ranks.len() > 1);
    let who = match (&group.host, &run.processes[worst.process].host) {
        (Some(host), _) => format!("Host {} ({}) holds", shortened(host), ranks.to_lowercase()),
        _ if many => format!("{ranks} hold"),
        (_, Some(host)) if run.processes.iter().any(|other| other.host.as_ref() != Some(host)) => {
            format!("{ranks} on {} holds", shortened(host))
        }
        _ => format!("{ranks} holds"),
    };
    // The ranks are also compared in what follows their last step.
    let steps = match analysis.time.steps {
        0 => analysis.ranks.steps as u64,
        taken => taken.min(analysis.ranks.steps as u64).max(group.steps as u64),
    };
    let which = if analysis.ranks.skips_steps { " with records" } else { "" };
    let of_steps = format!("{} of {}{which}", group.steps, counted(steps, "step"));
    let lead = match group.pattern {
        StragglerPattern::Always => format!("{who} the job up all the time, in {of_steps}"),
        StragglerPattern::NowAndThen if group.steps == 1 => {
            format!("{who} the job up in step {}", worst.steps[0].0)
        }
        StragglerPattern::NowAndThen => format!("{who} the job up now and then, in {of_steps}"),
        StragglerPattern::Moving => {
            format!("A stall moves from rank to rank, and hits {} ranks in {of_steps}", group.ranks.len())
        }
    };
    let text = format!(
        "{lead}: {} {} {} longer than on the other ranks, {}{}.",
        phrases::functions(run, rows().map(|row| row.function)),
        if rows().all(|row| row.function == worst.function) { "takes" } else { "take" },
        duration(group.cost_ns / group.steps as u64),
        phrases::because(worst.cause),
        super::at_line(analysis, finding),
    );
    let mut details = vec![format!("That cost the job {}.", super::cost(analysis, finding))];
    details.extend(super::stalls::patterns(analysis, |pattern| {
        (pattern.process, pattern.function) == (worst.process, Some(worst.function))
            && pattern.excess_ns >= group.cost_ns / 2
    }));
    details.extend(waiting(analysis).filter(|_| position == 0));
    Sentence { text, details }
}

pub fn waiting(analysis: &Analysis<'_>) -> Option<String> {
    let waits: Vec<_> =
        analysis.stall_analysis.costs.iter().filter(|cost| cost.role == Role::WaitedForRank).collect();
    let main = waits.iter().filter(|cost| cost.excess_ns >= waits[0].excess_ns / 5);
    let mut functions: Vec<_> = main.map(|cost| cost.worst.function).collect();
    if functions.is_empty() {
        let by_time = analysis.stall_analysis.functions.iter().map(|function| function.id);
        functions.extend(by_time.filter(|id| analysis.ranks.sync_points.contains(id)));
    }
    let names = phrases::functions(analysis.run, functions.into_iter());
    (!names.is_empty()).then(|| format!("The other ranks look slow in {names} only because they wait there."))
}
