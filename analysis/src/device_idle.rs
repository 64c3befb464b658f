//! The devices' idle time, laid on the host's regions and stalls.

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::Result;
use foldhash::HashMap;
use log_format::Part;

use super::cause::Cause;
use super::run::{FunctionId, ProcessId, Run};
use super::stalls::Stall;
use crate::profiles::Profile;
use crate::profiles::work::Device;
use crate::read::ProcessKey;

/// A device that is idle for this share of its time is held back by the host.
const LIMITING_SHARE: f64 = 0.1;
/// A stall in which the device is idle for less of its excess than this was hidden by queued work.
const STARVING_SHARE: f64 = 0.1;

#[derive(Debug, Default)]
pub struct DeviceIdle {
    pub devices: Vec<DeviceShares>,
    /// The greatest first; `None` is in no region. They add up to the devices' idle time.
    pub by_region: Vec<(Option<FunctionId>, u64)>,
    /// The stalls of feeding threads while a device was profiled, those with the most idle time first.
    pub stalls: Vec<StallEffect>,
    pub warnings: Vec<IdleWarning>,
}

#[derive(Debug)]
pub enum IdleWarning {
    NoDeviceWork(PathBuf),
    /// The first profile is a copy of the second.
    Repeats(PathBuf, PathBuf),
    /// The thread that feeds the device has no call during the profile.
    NoFeeder(PathBuf, ProcessKey),
    Filtered,
}

#[derive(Debug)]
pub struct DeviceShares {
    pub process: ProcessId,
    pub name: String,
    /// The thread whose regions its idle time went to.
    pub feeder: Option<u32>,
    pub shares: Shares,
}

/// They do not overlap, and add up to the time from first work to last.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shares {
    pub computing_ns: u64,
    pub communication_ns: u64,
    pub idle_ns: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct StallEffect {
    /// A position among the survey's stalls.
    pub stall: usize,
    /// Idle time during the call, less that during the stalls inside it.
    pub idle_ns: u64,
    pub starved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Host,
    Communication,
    Computing,
}

impl Shares {
    pub fn span_ns(&self) -> u64 {
        self.computing_ns.saturating_add(self.communication_ns).saturating_add(self.idle_ns)
    }

    pub fn limit(&self) -> Limit {
        match () {
            () if self.idle_ns as f64 >= self.span_ns() as f64 * LIMITING_SHARE => Limit::Host,
            () if self.communication_ns > self.computing_ns => Limit::Communication,
            () => Limit::Computing,
        }
    }
}

impl DeviceIdle {
    pub fn of(run: &Run, stalls: &[Stall], profiles: &[Profile]) -> Result<Self> {
        let (mut all, mut by_region, mut by_stall) =
            (Self::default(), HashMap::default(), HashMap::default());
        let mut previous: Option<&Profile> = None;
        for profile in profiles.iter().filter(|profile| !profile.cut_short) {
            // A filter may have left its rank out.
            let Some(id) = run.position(profile.matched.process) else { continue };
            let path = profile.path().to_owned();
            if profile.devices.is_empty() {
                all.warnings.push(IdleWarning::NoDeviceWork(path));
                continue;
            }
            if let Some(first) = previous.filter(|first| repeats(first, profile)) {
                all.warnings.push(IdleWarning::Repeats(path, first.path().into()));
                continue;
            }
            previous = Some(profile);
            let (feeder, calls) = feeders_calls(run, id, profile)?;
            if feeder.is_none() {
                all.warnings.push(IdleWarning::NoFeeder(path, profile.matched.process));
            }
            let on_feeder = stalls.iter().enumerate().filter(|(_, stall)| {
                stall.process == id && Some(stall.tid) == feeder && stall.cause != Cause::Part(Part::Device)
            });
            let stalled: Vec<_> = on_feeder
                .map(|(position, stall)| interval(profile, stall.start_ns, stall.end_ns(), position))
                .collect();
            for device in &profile.devices {
                let mut in_no_region_ns = device.idle_ns();
                share_out(device, &calls, |function, idle_ns| {
                    add(&mut by_region, Some(function), idle_ns);
                    in_no_region_ns -= idle_ns;
                });
                add(&mut by_region, None, in_no_region_ns);
                share_out(device, &stalled, |stall, idle_ns| add(&mut by_stall, stall, idle_ns));
                let (computing_ns, communication_ns) = (device.computing_ns, device.communication_ns());
                let shares = Shares { computing_ns, communication_ns, idle_ns: device.idle_ns() };
                all.devices.push(DeviceShares { process: id, name: device.name.clone(), feeder, shares });
            }
        }
        if run.calls_filtered && !all.devices.is_empty() {
            all.warnings.push(IdleWarning::Filtered);
        }
        all.by_region = by_region.into_iter().filter(|(_, idle_ns)| *idle_ns > 0).collect();
        all.by_region.sort_unstable_by_key(|(function, idle_ns)| (Reverse(*idle_ns), *function));
        let effect = |(stall, idle_ns): (usize, u64)| StallEffect {
            stall,
            idle_ns,
            starved: idle_ns as f64 >= stalls[stall].excess_ns as f64 * STARVING_SHARE,
        };
        all.stalls = by_stall.into_iter().map(effect).collect();
        all.stalls.sort_unstable_by_key(|effect| (Reverse(effect.idle_ns), effect.stall));
        Ok(all)
    }

    /// Over all devices.
    pub fn shares(&self) -> Shares {
        self.devices.iter().fold(Shares::default(), |sum, DeviceShares { shares, .. }| Shares {
            computing_ns: sum.computing_ns.saturating_add(shares.computing_ns),
            communication_ns: sum.communication_ns.saturating_add(shares.communication_ns),
            idle_ns: sum.idle_ns.saturating_add(shares.idle_ns),
        })
    }
}

/// Whether two profiles that have devices are forms or copies of one.
fn repeats(first: &Profile, second: &Profile) -> bool {
    let (a, b) = (&first.devices[0], &second.devices[0]);
    first.matched.process == second.matched.process
        && a.name == b.name
        && a.span.start < b.span.end
        && b.span.start < a.span.end
}

/// A call on the profile's clock, and what it stands for.
#[derive(Clone, Copy)]
struct CallInterval {
    start_ns: i64,
    end_ns: i64,
    label: usize,
}

fn interval(profile: &Profile, start_ns: u64, end_ns: u64, label: usize) -> CallInterval {
    let clock = &profile.matched.clock;
    CallInterval { start_ns: clock.epoch_ns(start_ns), end_ns: clock.epoch_ns(end_ns), label }
}

/// The likeliest thread to feed the device among those that have calls during the profile, and those calls.
fn feeders_calls(run: &Run, id: ProcessId, profile: &Profile) -> Result<(Option<u32>, Vec<CallInterval>)> {
    let process = &run.processes[id];
    let mut threads: HashMap<u32, Vec<CallInterval>> =
        profile.feeders.iter().chain([&process.pid]).map(|tid| (*tid, Vec::new())).collect();
    let mut take = |tid, call: CallInterval| {
        let during = call.start_ns < profile.span.end && profile.span.start < call.end_ns;
        threads.get_mut(&tid).filter(|_| during).into_iter().for_each(|calls| calls.push(call));
    };
    run.for_each_call(process, |call| {
        take(call.tid, interval(profile, call.start_ns, call.end_ns(), process.function(call).id))
    })?;
    for open in &process.open {
        if let Some(function) =
            process.functions.iter().find(|function| run.name(function.id) == open.function)
        {
            take(
                open.tid,
                interval(profile, open.start_ns, process.last_seen_ns.max(open.start_ns), function.id),
            );
        }
    }
    let feeder = profile.feeders.iter().chain([&process.pid]).copied().find(|tid| !threads[tid].is_empty());
    Ok((feeder, feeder.and_then(|tid| threads.remove(&tid)).unwrap_or_default()))
}

/// Gives each call that overlaps the device's work the idle time in it that no call which ended before it has.
/// Where calls nest, that is the innermost.
fn share_out(device: &Device, calls: &[CallInterval], mut give: impl FnMut(usize, u64)) {
    let mut calls: Vec<_> = calls
        .iter()
        .filter(|call| call.start_ns < device.span.end && device.span.start < call.end_ns)
        .collect();
    calls.sort_by_key(|call| (call.end_ns, Reverse(call.start_ns)));
    let idle_ns = |start_ns, end_ns| device.idle_before(end_ns).saturating_sub(device.idle_before(start_ns));
    // Stretches that do not overlap, by rising time.
    let mut given: Vec<(i64, i64)> = Vec::new();
    for call in calls {
        let (mut start_ns, mut taken_ns) = (call.start_ns, 0);
        while let Some((from_ns, to_ns)) = given.pop_if(|(_, to_ns)| *to_ns > call.start_ns) {
            (start_ns, taken_ns) = (start_ns.min(from_ns), taken_ns + idle_ns(from_ns, to_ns));
        }
        give(call.label, idle_ns(start_ns, call.end_ns) - taken_ns);
        given.push((start_ns, call.end_ns));
    }
}

fn add<K: Eq + std::hash::Hash>(sums: &mut HashMap<K, u64>, key: K, ns: u64) {
    let sum = sums.entry(key).or_default();
    *sum = sum.saturating_add(ns);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profiles::work::{Activity, Work};

    #[test]
    fn each_idle_nanosecond_goes_to_one_call_and_the_innermost() {
        let mut work = Work::default();
        [0, 40, 90].into_iter().for_each(|start_ns| work.add(start_ns, 10, Activity::Computing));
        let device = work.into_device(String::new(), 0, 0).unwrap();
        let calls = [(5, 80), (15, 45), (20, 25), (70, 85), (200, 300)];
        let calls: Vec<_> = calls
            .into_iter()
            .enumerate()
            .map(|(label, (start_ns, end_ns))| CallInterval { start_ns, end_ns, label })
            .collect();
        let mut shares = [None; 5];
        share_out(&device, &calls, |label, idle_ns| shares[label] = Some(idle_ns));
        assert_eq!(shares, [Some(35), Some(20), Some(5), Some(5), None]);
    }
}
