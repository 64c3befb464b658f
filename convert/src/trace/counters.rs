//! Counter lanes: a function's counts beside its durations, over time.

use analysis::read::{Filter, Logs, Record};
use anyhow::Result;

use super::json::{push_escaped, push_integer, push_milliseconds};
use super::timeline::Span;

/// So many functions of a process have counter lanes.
pub const MOST_FUNCTIONS: usize = 10;
/// Logs up to this size give every call a point. Past it, points would outweigh the calls themselves.
const UNTHINNED_BYTES: u64 = 2 << 20;
/// The share of calls that a filter keeps is judged from so many batches of so many logs.
const SAMPLE: usize = 8;

/// How many calls share one point.
pub fn stride(logs: &Logs, filter: &Filter) -> Result<u64> {
    let ranks: Vec<_> = logs.logs.iter().filter(|log| filter.ranks.contains(log.rank)).collect();
    let (mut kept, mut all) = (1.0, 1.0);
    for log in ranks.iter().step_by(ranks.len().div_ceil(SAMPLE).max(1)).filter(|_| !filter.is_all()) {
        logs.sample_records(log, SAMPLE, |record| {
            kept += f64::from(filter.keeps(log, record));
            all += 1.0;
        })?;
    }
    let bytes = ranks.iter().map(|log| log.bytes()).sum::<u64>() as f64 * kept / all;
    Ok((bytes as u64).div_ceil(UNTHINNED_BYTES).max(1))
}

/// One function's points in one batch. Each is the longest of `stride` calls, so no stall is lost.
#[derive(Default)]
pub struct Series {
    /// Events without their track, each ended by a newline.
    text: Vec<u8>,
    /// Where the events of the last point start.
    last_point: usize,
    longest_ns: u64,
    /// How many more calls share the last point.
    room: u64,
    pub total_ns: u64,
}

impl Series {
    #[inline]
    pub fn add(&mut self, record: &Record<'_>, span: Span, stride: u64) {
        self.total_ns = self.total_ns.saturating_add(record.duration_ns);
        if self.room == 0 {
            (self.room, self.last_point) = (stride, self.text.len());
            self.replace_point(record, span);
        } else if record.duration_ns > self.longest_ns {
            self.replace_point(record, span);
        }
        self.room -= 1;
    }

    pub fn events(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.text)
            .map(move |end| &self.text[std::mem::replace(&mut start, end + 1)..end])
    }

    fn replace_point(&mut self, record: &Record<'_>, span: Span) {
        self.longest_ns = record.duration_ns;
        self.text.truncate(self.last_point);
        // Insight takes no counter at time 0.
        if span.start == 0 || record.counts().next().is_none() {
            return;
        }
        let name = record.name();
        let mut push = |series: &str, unit: &str, value: &dyn Fn(&mut Vec<u8>)| {
            let out = &mut self.text;
            out.extend_from_slice(br#","name":""#);
            push_escaped(out, &name);
            out.extend_from_slice(b": ");
            push_escaped(out, series);
            out.extend_from_slice(br#"","cat":"counter""#);
            span.push_start(out);
            out.extend_from_slice(br#","args":{""#);
            out.extend_from_slice(unit.as_bytes());
            out.extend_from_slice(b"\":");
            value(out);
            out.extend_from_slice(b"},\"ph\":\"C\"}\n");
        };
        push("duration", "ms", &|out| push_milliseconds(out, record.duration_ns));
        for (event, count) in record.counts().take(log_format::MAX_EVENTS) {
            push(&event, "count", &|out| push_integer(out, count));
        }
    }
}
