//! One process while its log is read.

use anyhow::Result;
use foldhash::HashMap;
use log_format::meta::OTHER_NAMES;
use log_format::{Counts, MAX_EVENTS};

use super::Names;
use super::batch::ProcessBatch;
use super::unrecorded::Coverage;
use crate::baseline::{BaselineBuilder, CallStats};
use crate::call::Call;
use crate::read::{Filter, Log, ProcessKey};
use crate::run::{Block, FunctionId, Process, ProcessFunction, Run};
use crate::total;

const BLOCK_BYTES: usize = 256 << 10;
/// Events past this many different names in a run are left out.
const MOST_EVENTS: usize = 64;

pub struct ProcessLoader {
    process: Process,
    functions: Vec<FunctionLoader>,
    positions: HashMap<FunctionId, u32>,
    packed: Vec<u8>,
    packed_steps: Option<(i64, i64)>,
    /// The thread, the start and the end of the last record.
    last: (u32, u64, u64),
    /// In the original's logs: the start of each thread's last record.
    last_starts: HashMap<u32, u64>,
    /// These take no notice of filters: the earliest and the latest end of a record, the first step in which
    /// a call began after the earliest, and the greatest step.
    ends_ns: Option<(u64, u64)>,
    first_step: Option<i64>,
    last_step: Option<i64>,
    last_kept_step: Option<i64>,
}

#[derive(Default)]
struct FunctionLoader {
    id: FunctionId,
    stats: BaselineBuilder,
    recorded_ns: u64,
    /// The records that a filter on steps or duration kept.
    kept: CallStats,
}

impl ProcessLoader {
    pub fn new(log: &Log, id: ProcessKey, filter: &Filter, names: &mut Names, run: &mut Run) -> Self {
        let process = Process {
            log: id.log,
            rank: id.rank,
            pid: id.pid,
            clock: log.clock.clone(),
            start_ns: u64::MAX,
            first_call_ns: u64::MAX,
            clipped: log.clipped,
            ..Process::default()
        };
        let mut loading = Self {
            process,
            functions: Vec::new(),
            positions: HashMap::default(),
            packed: Vec::new(),
            packed_steps: None,
            last: (0, 0, 0),
            last_starts: HashMap::default(),
            ends_ns: None,
            first_step: None,
            last_step: None,
            last_kept_step: None,
        };
        if id == log.process() {
            loading.take_metadata(log, filter, names, run);
        }
        loading
    }

    fn take_metadata(&mut self, log: &Log, filter: &Filter, names: &mut Names, run: &mut Run) {
        let (metadata, process) = (&log.metadata, &mut self.process);
        (process.host, process.worker) = (log.host().map(Into::into), log.claims_to_be_worker());
        (process.header, process.status) = (metadata.header.clone(), metadata.status.clone());
        (process.ended_in_order, process.dropped) = (metadata.ended, metadata.dropped);
        process.last_seen_ns = metadata.last_seen_ns;
        process.open = metadata.open_regions.clone();
        process.open.retain(|open| filter.keeps_name(&open.function) && filter.keeps_step(Some(open.step)));
        if filter.steps.is_all() && metadata.header.is_some() {
            process.start_ns = metadata.anchors.first().map_or(u64::MAX, |anchor| anchor.raw_ns);
            process.end_ns = metadata.last_seen_ns;
        }
        for totals in metadata.totals.values().filter(|totals| filter.keeps_name(&totals.function)) {
            let id = names.id(&totals.function, run);
            let position = self.position(id);
            self.functions[position as usize].stats.add_totals(totals);
        }
    }

    fn position(&mut self, id: FunctionId) -> u32 {
        *self.positions.entry(id).or_insert_with(|| {
            self.functions.push(FunctionLoader { id, ..FunctionLoader::default() });
            self.functions.len() as u32 - 1
        })
    }

    pub fn take(
        &mut self,
        piece: &ProcessBatch,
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
        self.process.worker |= piece.loader_worker;
        let marks_warm_up = log.metadata.header.is_some();

        for (index, call) in piece.calls.iter().enumerate() {
            let mut call = Call { function: positions[call.function as usize], ..*call };
            if piece.original && self.has_inner_call(&call, piece.calls.get(index + 1)) {
                // The original restarts its counters at each entry, so these cover only the call's end.
                call.counts = Counts::default();
            } else if !events_agree {
                call.counts = rearranged(&call.counts, &events);
            }
            self.note_reach(&call);
            let function = &mut self.functions[call.function as usize];
            call.warm_up |= !marks_warm_up && function.stats.records() == 0;
            let usage = || run.usage(&self.process, &call);
            function.stats.add_record(call.end_ns(), call.duration_ns, call.warm_up, usage);
            function.recorded_ns = function.recorded_ns.saturating_add(call.duration_ns);
            if filter.keeps_step(call.step) {
                if run.calls_filtered && call.duration_ns >= filter.min_ns {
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

    /// An inner call's record comes just before its caller's, or just after it if someone sorted the lines.
    fn has_inner_call(&mut self, call: &Call, next: Option<&Call>) -> bool {
        let next = next.filter(|next| next.tid == call.tid && next.duration_ns < call.duration_ns);
        let neighbours = [self.last_starts.insert(call.tid, call.start_ns), next.map(|next| next.start_ns)];
        neighbours.iter().flatten().any(|start_ns| (call.start_ns..call.end_ns()).contains(start_ns))
    }

    #[inline]
    fn note_reach(&mut self, call: &Call) {
        let (first_ns, last_ns) = self.ends_ns.unwrap_or((call.end_ns(), 0));
        self.ends_ns = Some((first_ns.min(call.end_ns()), last_ns.max(call.end_ns())));
        if self.first_step.is_none() && call.start_ns >= first_ns {
            self.first_step = call.step;
        }
        if call.step > self.last_step {
            self.last_step = call.step;
            self.process.recorded_steps += 1;
        }
    }

    fn event_position(&mut self, name: &str, run: &mut Run) -> Option<usize> {
        let event = position_or_push(&mut run.events, name.into(), MOST_EVENTS)?;
        position_or_push(&mut self.process.events, event, MAX_EVENTS)
    }

    #[inline]
    fn keep(&mut self, call: &Call, run: &Run) -> Result<()> {
        let process = &mut self.process;
        process.first_call_ns = process.first_call_ns.min(call.start_ns);
        process.end_ns = process.end_ns.max(call.end_ns());
        let (tid, start_ns, end_ns) = self.last;
        let begins_inside = start_ns < call.start_ns && call.start_ns < end_ns && !call.asynchronous;
        process.out_of_order |= call.tid == tid && (call.end_ns() < end_ns || begins_inside);
        self.last = (call.tid, call.start_ns, call.end_ns());
        if call.evidence.quota_millicores > 0 {
            process.quota = call.evidence;
        }
        if call.step > self.last_kept_step {
            self.last_kept_step = call.step;
            process.kept_steps += 1;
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

    pub fn finish(mut self, log: &Log, run: &mut Run) -> Result<()> {
        self.end_block(run)?;
        let process = &mut self.process;
        process.first_call_ns = process.first_call_ns.min(process.end_ns);
        process.start_ns = process.start_ns.min(process.first_call_ns);
        process.records_from_ns = process.start_ns;
        if process.clipped {
            let first_end_ns = self.ends_ns.map_or(0, |(first_ns, _)| first_ns);
            process.records_from_ns = process.start_ns.max(first_end_ns);
            process.clipped_step = self.first_step.or(self.last_step);
        }
        // Bare records never say that their process ended.
        process.unfinished_step =
            self.last_step.filter(|_| process.status.is_some() && !process.ended_in_order);

        let coverage = self.coverage(log, run);
        self.process.functions =
            self.functions.iter().map(|function| function.finish(log, &coverage, run)).collect();
        run.processes.push(self.process);
        Ok(())
    }

    fn coverage(&self, log: &Log, run: &Run) -> Coverage {
        let (first_ns, last_record_ns) = self.ends_ns.unwrap_or_default();
        if !self.process.lacks_records() {
            let from_ns = log.metadata.anchors.first().map_or(first_ns, |anchor| anchor.raw_ns);
            return Coverage::Whole { from_ns, last_record_ns };
        }
        let totals =
            self.functions.iter().filter_map(|function| log.metadata.totals.get(run.name(function.id)));
        let made = total(totals.map(|totals| totals.recorded));
        let kept = total(self.functions.iter().map(|function| function.stats.records()));
        let share = if made == 0 { 1.0 } else { kept as f64 / made as f64 };
        Coverage::Partial { share, from_ns: first_ns, last_record_ns }
    }
}

impl FunctionLoader {
    /// Also adds this process's calls to the run's.
    fn finish(&self, log: &Log, coverage: &Coverage, run: &mut Run) -> ProcessFunction {
        let (stats, function) = (&self.stats, &mut run.functions[self.id]);
        let (all, records, mut baseline) = (stats.all_calls(), stats.records(), stats.baseline());
        let mut quick_ns = all.quantile_ns(0.1);
        if function.name == OTHER_NAMES {
            (baseline.slow_limit_ns, quick_ns) = (u64::MAX, all.max_ns);
        }
        function.all.merge(if run.calls_filtered { &self.kept } else { all });
        function.recorded += if run.calls_filtered { self.kept.calls } else { records };
        if !run.calls_filtered {
            function.first_ns = function.first_ns.max(stats.first_ns().unwrap_or(0));
        }
        let totals = log.metadata.totals.get(&function.name);
        let unrecorded =
            stats.has_totals().then(|| coverage.unrecorded(totals, stats, &baseline, self.recorded_ns));
        let stats = run.keeps_process_stats.then(|| Box::new((all.clone(), stats.first_ns())));
        ProcessFunction { id: self.id, baseline, quick_ns, records, unrecorded, stats }
    }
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
