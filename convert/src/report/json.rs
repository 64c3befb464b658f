//! `report --json`. Scripts read these keys, so each is kept for ever.

mod profiled;

use std::collections::BTreeMap;

use analysis::Analysis;
use analysis::cause::Cause;
use analysis::run::{Process, Run};
use analysis::stalls::{Stall, Wait};
use log_format::Parts;
use serde::Serialize;

#[derive(Serialize)]
pub struct Report<'a> {
    functions: Vec<Function<'a>>,
    slow_calls: Vec<SlowCall<'a>>,
    open_regions: Vec<OpenRegion<'a>>,
    stragglers: Vec<Straggler<'a>>,
    device_idle: profiled::DeviceIdle<'a>,
    devices: Vec<profiled::Device<'a>>,
    advice: Vec<Advice>,
    warnings: &'a [String],
    dropped: u64,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    calls: u64,
    recorded: u64,
    total_ms: f64,
    p50_ms: f64,
    p99_ms: f64,
    max_ms: f64,
    parts_ms: PartsMs,
}

/// The keys that say which process something happened in.
#[derive(Serialize)]
struct Place<'a> {
    host: Option<&'a str>,
    rank: i64,
    pid: u32,
    tid: u32,
}

#[derive(Serialize)]
struct SlowCall<'a> {
    name: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    step: Option<i64>,
    start_ns: u64,
    duration_ms: f64,
    typical_ms: f64,
    excess_ms: f64,
    cause: Cause,
    parts_ms: PartsMs,
    waited_for: Option<Awaited<'a>>,
    #[serde(flatten)]
    profiled: profiled::SlowCall<'a>,
}

#[derive(Serialize)]
struct Awaited<'a> {
    rank: i64,
    tid: Option<u32>,
    name: Option<&'a str>,
}

#[derive(Serialize)]
struct OpenRegion<'a> {
    name: &'a str,
    #[serde(flatten)]
    place: Place<'a>,
    open_ms: f64,
}

#[derive(Serialize)]
struct Straggler<'a> {
    host: Option<&'a str>,
    rank: i64,
    function: &'a str,
    cause: Cause,
    steps: Vec<i64>,
    excess_ms: f64,
}

#[derive(Serialize)]
struct Advice {
    cause: Cause,
    text: String,
}

pub type PartsMs = BTreeMap<&'static str, f64>;

pub fn ms(ns: u64) -> f64 {
    ns as f64 / 1e6
}

/// Parts that are 0 are absent.
pub fn parts_ms(parts: &Parts) -> PartsMs {
    parts.iter().filter(|(_, ns)| *ns > 0).map(|(part, ns)| (part.name(), ms(ns))).collect()
}

impl<'a> Report<'a> {
    pub fn of(analysis: &'a Analysis<'a>) -> Self {
        let run = analysis.run;
        let functions = analysis.survey.functions.iter().map(|function| Function {
            name: run.name(function.id),
            calls: function.calls,
            recorded: function.recorded,
            total_ms: ms(function.total_ns),
            p50_ms: ms(function.p50_ns),
            p99_ms: ms(function.p99_ns),
            max_ms: ms(function.max_ns),
            parts_ms: parts_ms(&function.parts),
        });
        let open_regions = analysis.open.iter().map(|call| OpenRegion {
            name: &call.region.function,
            place: place(call.process, call.region.tid),
            open_ms: ms(call.open_ns),
        });
        let stragglers = analysis.ranks.stragglers.iter().map(|row| Straggler {
            host: run.processes[row.process].host.as_deref(),
            rank: run.processes[row.process].rank,
            function: run.name(row.function),
            cause: row.cause,
            steps: row.steps.iter().map(|(step, _)| *step).collect(),
            excess_ms: ms(row.excess_ns),
        });
        let advice = analysis
            .advice
            .iter()
            .map(|advice| Advice { cause: advice.cause, text: format!("{} {}", advice.text, advice.line) });
        Self {
            functions: functions.collect(),
            slow_calls: analysis
                .survey
                .stalls
                .iter()
                .zip(profiled::slow_calls(analysis))
                .map(|(stall, profiled)| slow_call(run, stall, profiled))
                .collect(),
            open_regions: open_regions.collect(),
            stragglers: stragglers.collect(),
            device_idle: profiled::device_idle(analysis),
            devices: profiled::devices(analysis),
            advice: advice.collect(),
            warnings: &analysis.warnings,
            dropped: run.dropped(),
        }
    }
}

fn place(process: &Process, tid: u32) -> Place<'_> {
    Place { host: process.host.as_deref(), rank: process.rank, pid: process.pid, tid }
}

fn slow_call<'a>(run: &'a Run, stall: &Stall, profiled: profiled::SlowCall<'a>) -> SlowCall<'a> {
    let process = &run.processes[stall.process];
    let awaited = |wait| match wait {
        Wait::Rank(id) => Awaited { rank: run.processes[id].rank, tid: None, name: None },
        Wait::Thread { tid, function, .. } => {
            Awaited { rank: process.rank, tid: Some(tid), name: function.map(|id| run.name(id)) }
        }
    };
    SlowCall {
        name: run.name(stall.function),
        place: place(process, stall.tid),
        step: stall.step,
        start_ns: stall.start_ns,
        duration_ms: ms(stall.duration_ns),
        typical_ms: ms(stall.typical_ns),
        excess_ms: ms(stall.excess_ns),
        cause: stall.cause,
        parts_ms: parts_ms(&stall.parts.unwrap_or_default()),
        waited_for: stall.waited_for.map(awaited),
        profiled,
    }
}
