//! Each function's figures, over the whole run and of late.
//!
//! Totals come only every ten seconds. Records may bring them up to date only where every call gets one:
//! otherwise they are the long calls alone, and would raise the median.

use anyhow::Result;
use foldhash::HashMap;
use log_format::histogram::{Histogram, bucket_of};
use log_format::meta::Totals;

use super::{Liveness, span_ns};
use crate::baseline::CallStats;
use crate::read::Log;
use crate::run::{Process, Run};

/// How often totals are written, and so the stretch that counts as recent.
pub(super) const RECENT_NS: u64 = 10_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct LiveFunction {
    pub name: String,
    pub all: CallStats,
    /// Calls a second, in all processes: of late while the job runs, and else over the run.
    pub rate: f64,
    pub recent: Histogram,
    /// Its figures may lack calls under the threshold.
    pub partial: bool,
}

/// The totals that each process had before its last ones.
#[derive(Default)]
pub struct TotalsHistory {
    known: HashMap<(String, String), [Totals; 2]>,
    /// What this look has seen; the rest is forgotten.
    seen: HashMap<(String, String), [Totals; 2]>,
}

impl TotalsHistory {
    fn before(&mut self, log: &Log, totals: &Totals) -> Totals {
        let Some(header) = &log.metadata.header else { return Totals::default() };
        let key = (header.log_id.clone(), totals.function.clone());
        let [earlier, last] = self.known.remove(&key).unwrap_or_default();
        let earlier = if last.at_ns == totals.at_ns { earlier } else { last };
        self.seen.insert(key, [earlier.clone(), totals.clone()]);
        earlier
    }
}

/// One function's records in one process.
#[derive(Clone, Default)]
struct RecentRecords {
    after_totals: CallStats,
    recent: Histogram,
}

pub fn of(
    run: &Run,
    logs: &[Log],
    liveness: &[Liveness],
    history: &mut TotalsHistory,
) -> Result<Vec<LiveFunction>> {
    let named = |name: &String| LiveFunction { name: name.clone(), ..LiveFunction::default() };
    let mut functions: Vec<_> = run.functions.iter().map(|function| named(&function.name)).collect();
    let over_after_ns = (!liveness.iter().any(Liveness::is_live)).then(|| span_ns(run, liveness));
    for (process, life) in run.processes.iter().zip(liveness) {
        add_process(&mut functions, run, process, &logs[process.log], life, over_after_ns, history)?;
    }
    history.known = std::mem::take(&mut history.seen);
    functions.retain(|function| function.all.calls > 0);
    Ok(functions)
}

/// `over_after_ns` is the length of a job that is over.
fn add_process(
    functions: &mut [LiveFunction],
    run: &Run,
    process: &Process,
    log: &Log,
    life: &Liveness,
    over_after_ns: Option<u64>,
    history: &mut TotalsHistory,
) -> Result<()> {
    let totals_of =
        |id| log.metadata.totals.get(run.name(id)).filter(|it| it.calls > 0 && process.pid == log.pid);
    let totals: Vec<_> = process.functions.iter().map(|function| totals_of(function.id)).collect();
    let now_ns = process.end_ns.saturating_add(life.quiet_ns);
    let recent_from_ns = now_ns.saturating_sub(RECENT_NS).max(process.records_from_ns);
    let mut records = vec![RecentRecords::default(); totals.len()];
    run.for_each_call(process, |call| {
        let own = &mut records[call.function as usize];
        if totals[call.function as usize].is_none_or(|totals| call.end_ns() > totals.at_ns) {
            own.after_totals.add(call.duration_ns);
        }
        if call.end_ns() > recent_from_ns {
            own.recent.add(call.duration_ns);
        }
    })?;

    let records_all = process.status.as_ref().is_some_and(|status| status.threshold_ns == Some(0));
    for ((own, totals), records) in process.functions.iter().zip(totals).zip(records) {
        if !run.is_monitored(own.id) {
            continue;
        }
        let function = &mut functions[own.id];
        let mut all = totals.map(CallStats::of_totals).unwrap_or_default();
        let all_recorded = totals.is_none_or(|totals| totals.recorded == totals.calls);
        let has_gap = process.clipped && totals.is_some_and(|totals| totals.at_ns < process.records_from_ns);
        if !life.is_live() || all_recorded && !has_gap {
            // The first call is always long, and says nothing of whether the others are recorded.
            function.partial |=
                all.calls <= 1 && records.after_totals.calls > 0 && (process.lacks_records() || !records_all);
            all.merge(&records.after_totals);
        }
        function.all.merge(&all);

        let (recent, span_ns) = match (over_after_ns, totals) {
            (Some(span_ns), _) => (all.histogram, span_ns),
            _ if !life.is_live() => continue,
            (_, Some(totals)) if !all_recorded || process.dropped > 0 => {
                let earlier = history.before(log, totals);
                // Totals that did not change are not written again.
                if process.last_seen_ns.saturating_sub(totals.at_ns) > RECENT_NS * 3 / 2 {
                    continue;
                }
                let since_ns = earlier.at_ns.max(life.began_ns);
                (difference(&totals.buckets, &earlier.buckets), totals.at_ns.saturating_sub(since_ns))
            }
            _ => (records.recent, now_ns.saturating_sub(recent_from_ns)),
        };
        if span_ns > 0 {
            function.rate += recent.calls() as f64 * 1e9 / span_ns as f64;
        }
        if over_after_ns.is_none() {
            function.recent.merge(&recent);
        }
    }
    Ok(())
}

fn difference(later: &Histogram, earlier: &Histogram) -> Histogram {
    let earlier: HashMap<_, _> = earlier.iter().collect();
    let since = |(ns, calls): (u64, u64)| {
        (bucket_of(ns) as u16, calls.saturating_sub(*earlier.get(&ns).unwrap_or(&0)))
    };
    later.iter().map(since).collect::<Vec<_>>().into()
}
