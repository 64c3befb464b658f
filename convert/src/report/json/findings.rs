//! The keys `findings` and `time`.

use analysis::Analysis;
use analysis::cause::Cause;
use analysis::findings::{Finding, Trouble};
use log_format::steps::Frame;
use serde::Serialize;

use super::ms;
use crate::document::Sentence;

#[derive(Serialize)]
pub struct FindingJson<'a> {
    kind: &'static str,
    name: Option<&'a str>,
    cause: Option<Cause>,
    cost_ms: Option<f64>,
    share: Option<f64>,
    ranks: Option<&'a [i64]>,
    #[serde(rename = "where")]
    frame: Option<&'a Frame>,
    may_be_steal: bool,
    text: String,
}

#[derive(Serialize)]
pub struct TimeJson<'a> {
    run_ms: f64,
    busy_ms: f64,
    steps: u64,
    step_p50_ms: Option<f64>,
    step_p99_ms: Option<f64>,
    breakdown: Vec<ActivityJson<'a>>,
}

#[derive(Serialize)]
struct ActivityJson<'a> {
    name: &'a str,
    ms: f64,
}

pub fn all<'a>(analysis: &'a Analysis<'a>) -> Vec<FindingJson<'a>> {
    let (run, busy_ns) = (analysis.run, analysis.time.busy_ns);
    let one = |(finding, Sentence { text, details }): (&'a Finding, _)| FindingJson {
        kind: finding.kind(),
        name: finding.name(run),
        cause: finding.cause,
        cost_ms: finding.cost_ns.map(ms),
        share: finding.cost_ns.filter(|_| busy_ns > 0).map(|ns| (ns as f64 / busy_ns as f64).min(1.0)),
        ranks: (!finding.ranks.is_empty()).then_some(&finding.ranks),
        frame: match &finding.trouble {
            Trouble::Crash(processes) => {
                run.processes[processes[0]].exception.as_ref().and_then(|it| it.frame.as_ref())
            }
            _ => super::culprit::line(finding.culprit.as_ref()),
        },
        may_be_steal: analysis.steal.is_some_and(|steal| steal.may_explain(finding, busy_ns)),
        text: [vec![text], details].concat().join(" "),
    };
    analysis.findings.iter().zip(crate::report::findings::sentences(analysis)).map(one).collect()
}

pub fn time<'a>(analysis: &Analysis<'a>) -> TimeJson<'a> {
    let (run, time) = (analysis.run, &analysis.time);
    let steps = &run.functions[run.step].all;
    let quantile_ms = |quantile| (steps.calls > 0).then(|| ms(steps.quantile_ns(quantile)));
    let breakdown = time
        .breakdown
        .iter()
        .map(|(activity, ns)| ActivityJson { name: run.activity_name(*activity), ms: ms(*ns) });
    TimeJson {
        run_ms: ms(time.run_ns),
        busy_ms: ms(time.busy_ns),
        steps: time.steps,
        step_p50_ms: quantile_ms(0.5),
        step_p99_ms: quantile_ms(0.99),
        breakdown: breakdown.collect(),
    }
}
