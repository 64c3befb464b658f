//! The keys of `report --json` that `--with` fills. They are null or empty without it.

use analysis::Analysis;
use analysis::device_idle::ByRegion;
use analysis::device_limit::{Limit, Shares};
use analysis::profiles::ftrace::scheduler::CoreOwner;
use serde::Serialize;

use super::ms;

#[derive(Serialize)]
pub struct DeviceIdle<'a> {
    total_ms: Option<f64>,
    by_region: Vec<IdleRegion<'a>>,
}

#[derive(Serialize)]
struct IdleRegion<'a> {
    /// `None` for idle time in no region.
    name: Option<&'a str>,
    idle_ms: f64,
}

#[derive(Serialize)]
pub struct Device<'a> {
    name: &'a str,
    host: Option<&'a str>,
    rank: i64,
    pid: u32,
    /// The thread that feeds it.
    tid: Option<u32>,
    span_ms: f64,
    computing_ms: f64,
    communication_ms: f64,
    idle_ms: f64,
    limit: Option<&'static str>,
    /// These cover the profile's steps. The ones above reach from the first work to the last.
    steps_span_ms: f64,
    steps_idle_ms: f64,
    steps_idle_by_region: Vec<IdleRegion<'a>>,
}

#[derive(Default, Serialize)]
pub struct ProfiledCall<'a> {
    device_idle_ms: Option<f64>,
    starved_device: Option<bool>,
    core_taken_by: Option<Vec<CoreOwnerJson<'a>>>,
}

#[derive(Serialize)]
struct CoreOwnerJson<'a> {
    kind: &'static str,
    name: &'a str,
    tid: Option<u32>,
    duration_ms: f64,
}

fn regions<'a>(analysis: &'a Analysis<'_>, idle: &ByRegion) -> Vec<IdleRegion<'a>> {
    let region = |(function, ns): &(Option<_>, u64)| IdleRegion {
        name: function.map(|id| analysis.run.name(id)),
        idle_ms: ms(*ns),
    };
    idle.iter().map(region).collect()
}

pub fn device_idle<'a>(analysis: &'a Analysis<'_>) -> DeviceIdle<'a> {
    let idle = &analysis.device_idle;
    let in_work = Shares::sum(idle.devices.iter().map(|device| device.in_work));
    DeviceIdle {
        total_ms: (!idle.devices.is_empty()).then(|| ms(in_work.idle_ns)),
        by_region: regions(analysis, &idle.by_region_in_work),
    }
}

pub fn devices<'a>(analysis: &'a Analysis<'_>) -> Vec<Device<'a>> {
    let devices = analysis.device_idle.devices.iter().map(|device| {
        let (process, shares) = (&analysis.run.processes[device.process], device.in_work);
        Device {
            name: &device.name,
            host: process.host.as_deref(),
            rank: process.rank,
            pid: process.pid,
            tid: device.feeder,
            span_ms: ms(shares.span_ns()),
            computing_ms: ms(shares.computing_ns),
            communication_ms: ms(shares.communication_ns),
            idle_ms: ms(shares.idle_ns),
            limit: device.limit.map(|limit| match limit {
                Limit::Host => "host",
                Limit::Communication => "communication",
                Limit::Computing => "device",
            }),
            steps_span_ms: ms(device.shares.span_ns()),
            steps_idle_ms: ms(device.shares.idle_ns),
            steps_idle_by_region: regions(analysis, &device.by_region),
        }
    });
    devices.collect()
}

/// One for each of the survey's stalls.
pub fn slow_calls<'a>(analysis: &'a Analysis<'_>) -> Vec<ProfiledCall<'a>> {
    let mut calls: Vec<_> = analysis.stall_analysis.stalls.iter().map(|_| ProfiledCall::default()).collect();
    for effect in &analysis.device_idle.stalls {
        let call = &mut calls[effect.stall];
        (call.device_idle_ms, call.starved_device) = (Some(ms(effect.idle_ns)), Some(effect.starved));
    }
    for (position, takers) in &analysis.cores.by_stall {
        let takers = takers.iter().map(|(holder, ns)| {
            let kind = match holder {
                CoreOwner::Task { .. } => "task",
                CoreOwner::Interrupt(_) => "interrupt",
                CoreOwner::Idle => "idle",
            };
            CoreOwnerJson { kind, name: holder.name(), tid: holder.tid(), duration_ms: ms(*ns) }
        });
        calls[*position].core_taken_by = Some(takers.collect());
    }
    calls
}
