//! What a profile says of the device: its shares, its limit, and the stalls that starved it.

use analysis::Analysis;
use analysis::device_idle::StallEffect;
use analysis::device_limit::{Limit, Shares};
use analysis::format::{counted, duration, few, listed, percent, quoted, shortened};

use crate::document::{Sentence, Table};
use crate::phrases;

const MOST_TOLD: usize = 3;

pub fn sentences(analysis: &Analysis<'_>) -> Vec<Sentence> {
    let idle = &analysis.device_idle;
    if idle.devices.is_empty() {
        return Vec::new();
    }
    if idle.judged().next().is_none() {
        let work = Shares::sum(idle.devices.iter().map(|device| device.in_work));
        let work = duration(work.computing_ns.saturating_add(work.communication_ns));
        let text = format!(
            "The profile has too little device work to tell what the limit is: {work}. Profile a few whole steps."
        );
        return vec![text.into()];
    }
    let (starving, mut hidden): (Vec<&StallEffect>, Vec<_>) =
        idle.stalls.iter().partition(|effect| effect.starved);
    let starved_ns = starving.iter().fold(0, |sum: u64, effect| sum.saturating_add(effect.idle_ns));
    let mut sentences = vec![verdict(analysis, starved_ns)];
    if !starving.is_empty() {
        let text = format!(
            "{} starved the device, for {}:",
            counted(starving.len() as u64, "stall"),
            duration(starved_ns)
        );
        sentences.push(Sentence { text, details: told(analysis, &starving) });
    }
    if !hidden.is_empty() {
        let them = if hidden.len() == 1 { "it" } else { "them" };
        let text = format!(
            "{} cost the device nothing, because queued work hid {them}:",
            counted(hidden.len() as u64, "stall")
        );
        hidden.sort_by_key(|effect| effect.stall);
        sentences.push(Sentence { text, details: told(analysis, &hidden) });
    }
    sentences
}

fn verdict(analysis: &Analysis<'_>, starved_ns: u64) -> Sentence {
    let (idle, shares) = (&analysis.device_idle, analysis.device_idle.shares());
    let share = |ns| if ns == 0 { "0%".into() } else { percent(ns, shares.span_ns()) };
    let limit = match shares.limit() {
        Limit::Host => "The host is the limit",
        Limit::Communication => "Communication is the limit",
        Limit::Computing => "The device is the limit",
    };
    let subject = match idle.judged().count() {
        1 => "the device was".into(),
        many => format!("{many} devices were"),
    };
    let text = format!(
        "{limit}: {subject} idle for {} of {} ({}), with {} computing and {} communication.",
        duration(shares.idle_ns),
        duration(shares.span_ns()),
        share(shares.idle_ns),
        share(shares.computing_ns),
        share(shares.communication_ns),
    );
    let by_region = idle.by_region();
    let main = by_region.iter().take(MOST_TOLD).filter(|(_, ns)| *ns >= shares.idle_ns / 20);
    let place = |function: Option<_>| function.map_or("no region".into(), |id| quoted(analysis.run.name(id)));
    let places: Vec<_> =
        main.map(|(function, ns)| format!("{} ({})", place(*function), duration(*ns))).collect();
    let mut details = Vec::from_iter(
        (!places.is_empty()).then(|| format!("It waited while the host was in {}.", listed(&places))),
    );
    let in_work = Shares::sum(idle.judged().map(|device| device.in_work));
    if in_work.idle_ns < shares.idle_ns {
        details.push(format!(
            "Of that, {} lay between the first work and the last, and {} before or after them.",
            duration(in_work.idle_ns),
            duration(shares.idle_ns - in_work.idle_ns)
        ));
    }
    if shares.limit() == Limit::Communication {
        details.push("Communication includes waiting for other ranks, so a late rank looks the same as a slow network.".into());
    }
    let held_back =
        idle.judged().filter(|device| device.limit == Some(Limit::Host) && shares.limit() != Limit::Host);
    let held_back: Vec<_> = held_back
        .map(|device| {
            let process = phrases::process(&analysis.run.processes[device.process]);
            let share = percent(device.shares.idle_ns, device.shares.span_ns());
            format!("{} of {process} (idle {share})", shortened(&device.name))
        })
        .collect();
    if !held_back.is_empty() {
        details.push(format!("But the host is the limit for {}.", few(held_back.into_iter())));
    }
    let without = Shares { idle_ns: shares.idle_ns.saturating_sub(starved_ns), ..shares };
    if shares.limit() == Limit::Host && without.limit() != Limit::Host {
        let limit = if without.limit() == Limit::Computing { "the device" } else { "communication" };
        details.push(format!(
            "Without the stalls it would be idle {} of the time, and {limit} would set the pace.",
            percent(without.idle_ns, without.span_ns())
        ));
    }
    Sentence { text, details }
}

fn told(analysis: &Analysis<'_>, effects: &[&StallEffect]) -> Vec<String> {
    let line = |effect: &&StallEffect| {
        let stall = &analysis.stall_analysis.stalls[effect.stall];
        let (lost, cause) = (duration(stall.excess_ns), stall.cause.name());
        format!(
            "{} lost {lost} ({cause}), and the device was idle for {}.",
            phrases::call(analysis.run, stall),
            duration(effect.idle_ns)
        )
    };
    let more = (effects.len() > MOST_TOLD).then(|| format!("And {} more.", effects.len() - MOST_TOLD));
    effects.iter().take(MOST_TOLD).map(line).chain(more).collect()
}

/// The devices, their idle time by region, and the stalls.
pub fn tables(analysis: &Analysis<'_>) -> [Table; 3] {
    let (run, idle) = (analysis.run, &analysis.device_idle);
    let mut devices: Vec<_> = idle.devices.iter().collect();
    devices.sort_by_key(|device| std::cmp::Reverse(device.shares.idle_ns));
    let devices = devices.into_iter().map(|device| {
        let Shares { computing_ns, communication_ns, idle_ns } = device.shares;
        let share = |ns| {
            if ns == 0 {
                "0".into()
            } else {
                format!("{} ({})", duration(ns), percent(ns, device.shares.span_ns()))
            }
        };
        let feeder = device.feeder.map(|tid| tid.to_string()).unwrap_or_default();
        let process = phrases::process(&run.processes[device.process]);
        [
            shortened(&device.name).into(),
            process,
            feeder,
            share(computing_ns),
            share(communication_ns),
            share(idle_ns),
        ]
    });
    let (by_region, idle_ns) = (idle.by_region(), idle.shares().idle_ns);
    let regions = by_region.iter().map(|(function, ns)| {
        let name = function.map_or("(no region)".into(), |id| shortened(run.name(id)).into());
        [name, duration(*ns), percent(*ns, idle_ns)]
    });
    let stalls = idle.stalls.iter().map(|effect| {
        let stall = &analysis.stall_analysis.stalls[effect.stall];
        let verdict = if effect.starved { "starved the device" } else { "hidden by queued work" };
        [
            phrases::call(run, stall),
            stall.cause.name().into(),
            duration(stall.excess_ns),
            duration(effect.idle_ns),
            verdict.into(),
        ]
    });
    [
        Table::new(
            ["device", "process", ">fed by thread", ">computing", ">communication", ">idle"],
            8,
            devices,
        ),
        Table::new(["idle while the host was in", ">idle", ">share"], 10, regions),
        Table::new(["stall", "cause", ">lost", ">device idle", "effect"], 10, stalls),
    ]
}
