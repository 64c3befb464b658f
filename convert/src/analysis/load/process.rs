//! One process while its log is read.

use anyhow::Result;
use foldhash::HashMap;
use monitor_core::counters::{Counts, MAX_EVENTS};
use monitor_core::log::meta::OTHER_NAMES;
use monitor_core::totals::distribution::{bucket_middle, bucket_of};

use super::Names;
use super::batch::Piece;
use crate::analysis::baseline::{AllCalls, Baseline, Learner};
use crate::analysis::call::Call;
use crate::analysis::run::{Block, FunctionId, Process, ProcessFunction, Run, Unrecorded};
use crate::read::{Filter, Log, ProcessId};

const BLOCK_BYTES: usize = 256 << 10;
/// Events past this many different names in a run are left out.
const MOST_EVENTS: usize = 64;

pub struct Loading {
    process: Process,
    functions: Vec<Learning>,
    positions: HashMap<FunctionId, u32>,
    packed: Vec<u8>,
    packed_steps: Option<(i64, i64)>,
    /// The thread and the end of the last record.
    last: (u32, u64),
}

#[derive(Default)]
struct Learning {
    id: FunctionId,
    learner: Learner,
    recorded_ns: u64,
    /// The records that a filter on steps or duration kept.
    kept: AllCalls,
}

impl Loading {
    pub fn new(log: &Log, id: ProcessId, filter: &Filter, names: &mut Names, run: &mut Run) -> Self {
        let process = Process {
            log: id.log,
            rank: id.rank,
            pid: id.pid,
            clock: log.clock.clone(),
            start_ns: u64::MAX,
            ..Process::default()
        };
        let mut loading = Self {
            process,
            functions: Vec::new(),
            positions: HashMap::default(),
            packed: Vec::new(),
            packed_steps: None,
            last: (0, 0),
        };
        if id == log.process() {
            loading.take_facts(log, filter, names, run);
        }
        loading
    }

    fn take_facts(&mut self, log: &Log, filter: &Filter, names: &mut Names, run: &mut Run) {
        let (facts, process) = (&log.facts, &mut self.process);
        (process.host, process.worker) = (log.host().map(Into::into), log.is_worker());
        (process.header, process.status) = (facts.header.clone(), facts.status.clone());
        (process.ended_in_order, process.dropped) = (facts.ended, facts.dropped);
        process.last_seen_ns = facts.last_seen_ns;
        process.open = facts.open_regions.clone();
        process.open.retain(|open| filter.keeps_name(&open.function) && filter.keeps_step(Some(open.step)));
        if filter.steps.is_all() && facts.header.is_some() {
            process.start_ns = facts.anchors.first().map_or(u64::MAX, |anchor| anchor.raw_ns);
            process.end_ns = facts.last_seen_ns;
        }
        for totals in facts.totals.values().filter(|totals| filter.keeps_name(&totals.function)) {
            let id = names.id(&totals.function, run);
            let position = self.position(id);
            self.functions[position as usize].learner.add_totals(totals);
        }
    }

    fn position(&mut self, id: FunctionId) -> u32 {
        *self.positions.entry(id).or_insert_with(|| {
            self.functions.push(Learning { id, ..Learning::default() });
            self.functions.len() as u32 - 1
        })
    }

    pub fn take(
        &mut self,
        piece: &Piece,
        log: &Log,
        filter: &Filter,
        names: &mut Names,
        run: &mut Run,
    ) -> Result<()> {
        let positions: Vec<_> = piece.names.iter().map(|name| self.position(names.id(name, run))).collect();
        let events: Vec<_> = piece.events.iter().map(|event| self.event_position(event, run)).collect();
        let events_agree = events.iter().enumerate().all(|(index, position)| *position == Some(index));
        for (tid, name) in &piece.threads {
            self.process.threads.entry(*tid).or_insert_with(|| name.clone());
        }
        self.process.original |= piece.original;
        self.process.worker |= piece.loader_worker;
        let marks_warm_up = log.facts.header.is_some();

        for call in &piece.calls {
            let mut call = Call { function: positions[call.function as usize], ..*call };
            if !events_agree {
                call.counts = rearranged(&call.counts, &events);
            }
            let function = &mut self.functions[call.function as usize];
            call.warm_up |= !marks_warm_up && function.learner.records() == 0;
            let usage = || run.usage(&self.process, &call);
            function.learner.add_record(call.end_ns(), call.duration_ns, call.warm_up, usage);
            function.recorded_ns = function.recorded_ns.saturating_add(call.duration_ns);
            if call.duration_ns >= filter.min_ns && filter.keeps_step(call.step) {
                if run.calls_filtered {
                    function.kept.add(call.duration_ns);
                }
                self.keep(&call, run)?;
            }
        }
        // A log of many processes must not hold a part-filled block for each.
        if self.packed.len() > BLOCK_BYTES / 64 && piece.process != log.process() {
            self.end_block(run)?;
        }
        Ok(())
    }

    fn event_position(&mut self, name: &str, run: &mut Run) -> Option<usize> {
        let event = position_or_push(&mut run.events, name.into(), MOST_EVENTS)?;
        position_or_push(&mut self.process.events, event, MAX_EVENTS)
    }

    #[inline]
    fn keep(&mut self, call: &Call, run: &Run) -> Result<()> {
        let process = &mut self.process;
        process.start_ns = process.start_ns.min(call.start_ns);
        process.end_ns = process.end_ns.max(call.end_ns());
        process.out_of_order |= call.tid == self.last.0 && call.end_ns() < self.last.1;
        self.last = (call.tid, call.end_ns());
        if call.evidence.quota_millicores > 0 {
            process.quota = call.evidence;
        }
        if let Some(step) = call.step {
            let (first, last) = self.packed_steps.unwrap_or((step, step));
            self.packed_steps = Some((first.min(step), last.max(step)));
        }
        call.pack(process.events.len(), &mut self.packed);
        if self.packed.len() >= BLOCK_BYTES { self.end_block(run) } else { Ok(()) }
    }

    fn end_block(&mut self, run: &Run) -> Result<()> {
        if !self.packed.is_empty() {
            let stored = run.store.put(&self.packed)?;
            self.process.blocks.push(Block { stored, steps: self.packed_steps.take() });
            self.packed.clear();
        }
        Ok(())
    }

    pub fn finish(mut self, run: &mut Run) -> Result<()> {
        self.end_block(run)?;
        self.process.functions = self.functions.iter().map(|function| function.finish(run)).collect();
        self.process.start_ns = self.process.start_ns.min(self.process.end_ns);
        run.processes.push(self.process);
        Ok(())
    }
}

impl Learning {
    /// Also adds this process's calls to the run's.
    fn finish(&self, run: &mut Run) -> ProcessFunction {
        let (learner, function) = (&self.learner, &mut run.functions[self.id]);
        let (all, records, mut baseline) = (learner.all_calls(), learner.records(), learner.baseline());
        let mut quick_ns = all.quantile_ns(0.1);
        if function.name == OTHER_NAMES {
            (baseline.slow_limit_ns, quick_ns) = (u64::MAX, all.max_ns);
        }
        function.all.merge(if run.calls_filtered { &self.kept } else { all });
        function.recorded += if run.calls_filtered { self.kept.calls } else { records };
        if let Some(first_ns) = learner.first_ns().filter(|ns| *ns > function.first_ns && !run.calls_filtered)
        {
            (function.first_ns, function.warm_up_ns) =
                (first_ns, first_ns.saturating_sub(baseline.median_ns));
        }
        let calls = all.calls.saturating_sub(records);
        let mean_ns = all.total_ns.saturating_sub(self.recorded_ns).checked_div(calls).unwrap_or(0);
        let (slow_calls, slow_excess_ns) = surely_slow(learner, &baseline);
        let unrecorded =
            learner.has_totals().then_some(Unrecorded { calls, mean_ns, slow_calls, slow_excess_ns });
        ProcessFunction { id: self.id, baseline, quick_ns, records, unrecorded }
    }
}

/// A bucket near the limit has calls on both sides of it, and `auto` judged by the limit of its day.
fn surely_slow(learner: &Learner, baseline: &Baseline) -> (u64, u64) {
    let limit_ns = baseline.slow_limit_ns.saturating_add(baseline.slow_limit_ns / 2);
    let warm_up = learner.first_ns().map(|ns| bucket_middle(bucket_of(ns)));
    let slow = learner.all_calls().distribution.iter().filter(|(ns, _)| *ns > limit_ns);
    slow.fold((0, 0), |(all_calls, excess_ns): (u64, u64), (ns, calls)| {
        let calls = calls - u64::from(Some(ns) == warm_up);
        (
            all_calls.saturating_add(calls),
            excess_ns.saturating_add(calls.saturating_mul(ns - baseline.median_ns)),
        )
    })
}

fn position_or_push<T: PartialEq>(items: &mut Vec<T>, item: T, most: usize) -> Option<usize> {
    items.iter().position(|known| *known == item).or_else(|| {
        (items.len() < most).then(|| {
            items.push(item);
            items.len() - 1
        })
    })
}

fn rearranged(counts: &Counts, positions: &[Option<usize>]) -> Counts {
    let mut moved = Counts::default();
    for (index, position) in positions.iter().enumerate() {
        if let (Some(position), Some(count)) = (position, counts.get(index)) {
            moved.set(*position, count);
        }
    }
    moved
}
