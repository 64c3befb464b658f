//! The section on where the run's time went.

use analysis::Analysis;
use analysis::findings::Trouble;
use analysis::format::{counted, duration, percent, shortened};
use analysis::run::Activity;

use crate::document::{Block, Section, Table};

pub fn section(analysis: &Analysis<'_>) -> Option<Section> {
    let (run, time) = (analysis.run, &analysis.time);
    let steps = &run.functions[run.step].all;
    let mut text = format!("The run took {}", duration(time.run_ns));
    if let processes @ 2.. = run.job_processes().count() {
        text += &format!(", as a mean over {}", counted(processes as u64, "process"));
    }
    if steps.calls > 0 {
        let [median, p99] = [0.5, 0.99].map(|quantile| duration(steps.quantile_ns(quantile)));
        text +=
            &format!(". It had {}: the median took {median}, and the p99 {p99}", counted(time.steps, "step"));
    }
    let hangs = analysis.findings.iter().any(|finding| matches!(finding.trouble, Trouble::Hang(_)));
    let row = |&(activity, ns): &(Activity, u64)| {
        // The first step is start-up.
        let is_in_steps = time.steps > 1 && !hangs && matches!(activity, Activity::Function(_));
        [
            shortened(run.activity_name(activity)).into(),
            duration(ns),
            if activity.is_busy() { percent(ns, time.busy_ns) } else { String::new() },
            if is_in_steps { duration(ns / (time.steps - 1)) } else { String::new() },
        ]
    };
    let table = Table::new(["spent in", ">time", ">share", ">a step"], 12, time.breakdown.iter().map(row));
    let blocks = vec![Block::Paragraph { text: text + "." }, Block::Table(table)];
    (time.busy_ns > 0).then_some(Section { title: "Where the time went", blocks })
}
