//! Each finding in words. The text, the page, the JSON and `top` all take them from here.

mod endings;
mod stalls;
mod stragglers;
mod typical_step;

use analysis::Analysis;
use analysis::findings::{Finding, Trouble};
use analysis::format::{duration, percent};

use crate::document::Sentence;
pub use stalls::in_workers;
pub use stragglers::waiting;

/// One for each of [`Analysis::findings`].
pub fn sentences(analysis: &Analysis<'_>) -> Vec<Sentence> {
    analysis.findings.iter().map(|finding| sentence(analysis, finding)).collect()
}

fn sentence(analysis: &Analysis<'_>, finding: &Finding) -> Sentence {
    match &finding.trouble {
        Trouble::Hang(hang) => endings::hang(analysis.run, hang),
        Trouble::Crash(processes) => endings::crash(analysis.run, processes),
        Trouble::Straggler(group) => stragglers::sentence(analysis, *group),
        Trouble::Stalls(loss) => stalls::sentence(analysis, finding, loss),
        Trouble::UnrecordedStalls(calls) => stalls::unrecorded(analysis, finding, *calls),
        Trouble::SlowPeriod(period) => stalls::slow_period(analysis, period),
        Trouble::InputBound(wait) => typical_step::input_bound(analysis, finding, wait),
        Trouble::Overhead(loss) => typical_step::overhead(analysis, finding, loss.as_deref()),
        Trouble::TooManyThreads(resources) => typical_step::too_many_threads(analysis, finding, resources),
        Trouble::Checkpoints(saves) => typical_step::checkpoints(analysis, finding, *saves),
        Trouble::DeviceBound => typical_step::device_bound(analysis, finding),
    }
}

/// `1.20 s, 38% of the 3.16 s of steps`.
pub fn cost(analysis: &Analysis<'_>, cost_ns: u64) -> String {
    let (run, busy_ns) = (analysis.run, analysis.time.busy_ns);
    let busy = duration(busy_ns);
    let whole = match () {
        () if cost_ns > busy_ns => return duration(cost_ns),
        () if run.processes.iter().any(|process| process.has_steps_filtered()) => {
            format!("the {busy} of these steps")
        }
        () if run.job_processes().any(|(_, process)| process.clipped) => format!("the run's last {busy}"),
        () if analysis.time.steps > 0 => format!("the {busy} of steps"),
        () => format!("the {busy} run"),
    };
    format!("{}, {} of {whole}", duration(cost_ns), percent(cost_ns, busy_ns))
}

fn cost_of(analysis: &Analysis<'_>, finding: &Finding) -> String {
    cost(analysis, finding.cost_ns.unwrap_or(0))
}
