//! The table of samples. docs/export.md describes its columns.

use analysis::run::Process;
use analysis::stacks::origin::where_in;
use analysis::stacks::samples::ProcessSamples;
use foldhash::HashMap;
use log_format::stacks::{Frame, StackId};
use parquet::errors::Result;

use super::rows::{ExportedLog, FRAME, PROCESS};
use super::table::{ParquetTable, list_column};
use crate::folded::state_name;
use crate::stack_text;

const NAME: &str = "(sample)";
/// The texts of so many frames are kept for the samples that follow.
const MOST_CACHED_FRAMES: usize = 100_000;

struct Stack {
    lines: Vec<String>,
    place: Option<Frame>,
}

pub fn schema() -> String {
    format!(
        "{PROCESS} required int64 tid; optional binary thread (STRING); required boolean baseline;
        required int64 at_ns; required int64 duration_ns; optional int64 epoch_ns;
        required binary state (STRING); optional binary waiting_on (STRING);
        {FRAME} {}
        optional int64 holder_tid; optional binary holder_thread (STRING); {}",
        list_column("stack"),
        list_column("holder_stack"),
    )
}

pub fn add(table: &mut ParquetTable, source: &ExportedLog<'_>, process: &Process) -> Result<()> {
    let samples = ProcessSamples::of(process);
    let (mut stacks, mut cached_frames) = (HashMap::<StackId, Stack>::default(), 0);
    let kept = samples.kept.iter().map(|sample| (sample, false));
    kept.chain(samples.baseline.iter().map(|sample| (sample, true))).try_for_each(|(sample, is_baseline)| {
        if cached_frames > MOST_CACHED_FRAMES {
            (stacks, cached_frames) = Default::default();
        }
        let (holder, ids) = (sample.holder, [sample.stack, sample.holder.map_or(0, |holder| holder.stack)]);
        for id in ids {
            stacks.entry(id).or_insert_with(|| {
                let shown = samples.shown(id);
                cached_frames += shown.len() + 1;
                let place = where_in(&shown).map(|shown| shown.frame.clone());
                Stack { lines: shown.iter().map(stack_text::frame).collect(), place }
            });
        }
        let [own, holders] = ids.map(|id| &stacks[&id]);
        table.add(|row| {
            source.start_row(row, NAME, process);
            row.required(i64::from(sample.tid))
                .optional(samples.thread_name(sample.tid))
                .required(is_baseline);
            row.required(sample.at_ns).required(sample.length_ns);
            row.optional(source.log.clock.as_ref().map(|clock| clock.epoch_ns(sample.at_ns)));
            row.required(state_name(sample.state)).optional(samples.text(sample.waiting_on));
            super::rows::frame(row, own.place.as_ref());
            row.list(own.lines.iter().map(String::as_str));
            row.optional(holder.map(|holder| i64::from(holder.tid)));
            row.optional(holder.and_then(|holder| samples.text(holder.thread)));
            row.list(holders.lines.iter().map(String::as_str));
        })
    })
}
