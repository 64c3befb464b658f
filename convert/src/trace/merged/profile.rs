//! A profiler's events on a [`TrackSet`]. Phases that Insight drops become ones that it keeps.

use std::hash::BuildHasher;

use analysis::profiles::event::Event;
use analysis::profiles::{Profile, Progress};
use anyhow::{Result, ensure};
use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::render;
use super::track_set::TrackSet;
use crate::trace::timeline::Span;

/// A profile with more slices that are begun and not yet ended, or more bytes in them, is refused.
const MAX_OPEN_BYTES: usize = 64 << 20;
/// What one of them takes beside its text.
const OPEN_SLICE_BYTES: usize = 256;
/// Viewers read ids as doubles.
const FLOW_ID_BITS: u32 = 53;

/// `place` puts the profile's epoch times on the axis. `number` tells this profile's flows from the others'.
/// Gives the number of events that are of no phase that the viewers show.
pub fn fill(
    track_set: &mut TrackSet,
    profile: &Profile,
    number: usize,
    place: impl Fn(i64) -> u64,
    progress: Progress<'_>,
) -> Result<u64> {
    let place = |ns: i64| place(ns.saturating_add(profile.base_ns));
    let mut filler =
        TrackFiller { track_set, place, number, open: HashMap::default(), open_bytes: 0, left_out: 0 };
    profile.for_each_event(progress, |event| filler.add(event))?;
    let mut open: Vec<_> = std::mem::take(&mut filler.open).into_values().flatten().collect();
    open.sort_by_key(|begun| (begun.thread, begun.start_ns));
    let end_ns = profile.span.end.saturating_sub(profile.base_ns);
    open.iter().try_for_each(|begun| filler.end(begun, end_ns, ""))?;
    Ok(filler.left_out)
}

struct TrackFiller<'a, P> {
    track_set: &'a mut TrackSet,
    place: P,
    number: usize,
    /// By what an end has in common with its beginning.
    open: HashMap<u64, Vec<OpenSlice>>,
    open_bytes: usize,
    left_out: u64,
}

struct OpenSlice {
    thread: usize,
    start_ns: i64,
    name: String,
    category: String,
    args: String,
}

impl<P: Fn(i64) -> u64> TrackFiller<'_, P> {
    fn add(&mut self, event: &Event<'_>) -> Result<()> {
        if event.phase == b'M' {
            return self.describe(event);
        }
        let thread = self.track_set.thread(&event.pid, &event.tid)?;
        let span = self.span(event);
        let hash = FixedState::default();
        let pairing = || match event.phase {
            b'B' | b'E' => hash.hash_one(thread),
            _ => hash.hash_one((&event.pid, &event.category, &event.id)),
        };
        match event.phase {
            b'X' => self.track_set.add_slice(thread, span, |out| render::slice(out, event, span, ""))?,
            b'i' | b'I' | b'n' | b'R' => {
                self.track_set.add_mark(thread, span, |out| render::instant(out, event, span))?
            }
            b's' | b't' | b'f' => {
                let id = hash.hash_one((self.number, &event.category, &event.id)) >> (64 - FLOW_ID_BITS);
                let write = |out: &mut Vec<u8>| render::flow(out, event, span, id);
                match event.phase != b'f' || event.binds_enclosing {
                    true => self.track_set.add_bound_flow(thread, span, write)?,
                    false => self.track_set.add_mark(thread, span, write)?,
                }
            }
            b'C' if span.start > 0 => render::counters(event, span)
                .iter()
                .try_for_each(|text| self.track_set.add_counter(thread, span, text))?,
            b'B' | b'b' | b'S' => {
                let [name, category, args] = [&*event.name, &event.category, event.args].map(String::from);
                let begun = OpenSlice { thread, start_ns: event.start_ns, name, category, args };
                self.open_bytes += begun.bytes();
                ensure!(
                    self.open_bytes <= MAX_OPEN_BYTES,
                    "its slices that are begun and not ended pass the limit of {} MiB",
                    MAX_OPEN_BYTES >> 20
                );
                self.open.entry(pairing()).or_default().push(begun);
            }
            b'E' | b'e' | b'F' => match self.take_open(pairing()) {
                Some(begun) => self.end(&begun, event.start_ns, event.args)?,
                None => self.left_out += 1,
            },
            _ => self.left_out += 1,
        }
        Ok(())
    }

    fn take_open(&mut self, pairing: u64) -> Option<OpenSlice> {
        let mut stack = self.open.remove(&pairing)?;
        let begun = stack.pop()?;
        if !stack.is_empty() {
            self.open.insert(pairing, stack);
        }
        self.open_bytes -= begun.bytes();
        Some(begun)
    }

    fn end(&mut self, begun: &OpenSlice, end_ns: i64, more_args: &str) -> Result<()> {
        let event = Event {
            name: begun.name.as_str().into(),
            category: begun.category.as_str().into(),
            start_ns: begun.start_ns,
            duration_ns: end_ns.saturating_sub(begun.start_ns).max(0),
            args: &begun.args,
            ..Event::default()
        };
        let span = self.span(&event);
        Ok(self.track_set.add_slice(begun.thread, span, |out| render::slice(out, &event, span, more_args))?)
    }

    fn span(&self, event: &Event<'_>) -> Span {
        Span::new((self.place)(event.start_ns), (self.place)(event.end_ns()))
    }

    fn describe(&mut self, event: &Event<'_>) -> Result<()> {
        let text = |key| event.argument(key).unwrap_or_default().chars().take(256).collect::<String>();
        let order = text("sort_index").parse().ok();
        if event.name.starts_with("thread_") {
            let position = self.track_set.thread(&event.pid, &event.tid)?;
            let thread = &mut self.track_set.threads[position];
            match &*event.name {
                "thread_name" => thread.name = text("name"),
                _ => thread.order = order.or(thread.order),
            }
        } else {
            let position = self.track_set.process(&event.pid)?;
            let process = &mut self.track_set.processes[position];
            match &*event.name {
                "process_name" => process.name = text("name"),
                "process_labels" => process.label = text("labels"),
                _ => process.order = order.unwrap_or(process.order),
            }
        }
        Ok(())
    }
}

impl OpenSlice {
    fn bytes(&self) -> usize {
        OPEN_SLICE_BYTES + self.name.len() + self.category.len() + self.args.len()
    }
}
