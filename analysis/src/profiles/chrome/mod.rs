//! Streams a trace in Chrome's JSON format, as `torch.profiler`, Ascend PyTorch Profiler and `msprof` write it.

pub mod scan;

use anyhow::{Result, bail};

use self::scan::{MAX_DEPTH, Stop};
use super::event::{Event, TraceMetadata, nanoseconds};
use super::window::{MAX_EVENT_BYTES, Window};
use crate::read::text_of;

/// Lanes are kept by their ids.
const LONGEST_ID: usize = 1024;

/// Adds what the file says beside its events to `envelope`.
pub fn read(
    window: Window<'_>,
    envelope: &mut TraceMetadata,
    visit: impl FnMut(&Event<'_>) -> Result<()>,
) -> Result<()> {
    let mut reader = Reader { window, envelope, visit };
    let whole = match reader.next_byte(b"")? {
        Some(b'[') => reader.events()?,
        _ => reader.object()?,
    };
    // Gzip's checksum comes last.
    while reader.window.extend()? {
        reader.window.take(usize::MAX);
    }
    reader.envelope.cut_short |= !whole || reader.window.damaged;
    Ok(())
}

struct Reader<'a, 'b, V> {
    window: Window<'a>,
    envelope: &'b mut TraceMetadata,
    visit: V,
}

impl<V: FnMut(&Event<'_>) -> Result<()>> Reader<'_, '_, V> {
    /// This and [`Self::events`] tell whether they came to their closing bracket.
    fn object(&mut self) -> Result<bool> {
        self.window.take(1);
        loop {
            if self.next_byte(b",")? == Some(b'}') {
                return Ok(true);
            }
            let Some(length) = self.value_length()? else { return Ok(false) };
            let key = scan::text(&text_of(self.window.take(length))).into_owned();
            if self.next_byte(b":")? == Some(b'[') && key == "traceEvents" {
                if !self.events()? {
                    return Ok(false);
                }
                continue;
            }
            let Some(length) = self.value_length()? else { return Ok(false) };
            let json = text_of(self.window.take(length));
            match key.as_str() {
                "baseTimeNanoseconds" => self.envelope.base_ns = nanoseconds::<0>(&scan::text(&json)),
                "distributedInfo" => {
                    self.envelope.rank = scan::member(&json, "rank").and_then(|n| n.parse().ok())
                }
                "host_name" => self.envelope.host = Some(scan::text(&json).into()),
                _ => {}
            }
        }
    }

    fn events(&mut self) -> Result<bool> {
        self.window.take(1);
        loop {
            if self.next_byte(b",")? == Some(b']') {
                self.window.take(1);
                return Ok(true);
            }
            let Some(length) = self.value_length()? else { return Ok(false) };
            let json = text_of(self.window.take(length));
            match parse(&json) {
                Some(event) => (self.visit)(&event)?,
                // Older versions of torch.profiler end with an empty event.
                None => self.envelope.skipped += u64::from(json != "{}"),
            }
        }
    }

    /// Passes over white space, NULs and `separators`.
    fn next_byte(&mut self, separators: &[u8]) -> Result<Option<u8>> {
        loop {
            let rest = self.window.rest();
            let blank = rest.iter().take_while(|byte| **byte <= b' ' || separators.contains(byte)).count();
            let next = rest.get(blank).copied();
            self.window.take(blank);
            if next.is_some() || !self.window.extend()? {
                return Ok(next);
            }
        }
    }

    /// Brings the next value into the window. `None` if the file ends first.
    fn value_length(&mut self) -> Result<Option<usize>> {
        loop {
            let (offset, found) = (self.window.offset(), scan::value_length(self.window.rest()));
            match found {
                Err(Stop::TooDeep) => {
                    bail!("its JSON nests deeper than the limit of {MAX_DEPTH}, at byte {offset}")
                }
                _ if *found.as_ref().unwrap_or(&self.window.rest().len()) > MAX_EVENT_BYTES => {
                    bail!("it has a value over the limit of {} MiB, at byte {offset}", MAX_EVENT_BYTES >> 20)
                }
                // A stray bracket is a value that is out of form.
                Ok(length) => return Ok(Some(length.max(1))),
                Err(Stop::Partial) if self.window.extend()? => {}
                Err(Stop::Partial) => return Ok(None),
            }
        }
    }
}

fn parse(json: &str) -> Option<Event<'_>> {
    let mut event = Event::default();
    let (mut start, mut duration) = ("", "0");
    scan::members(json, |key, value| match &*key {
        "ph" => event.phase = if let [phase] = scan::text(value).as_bytes() { *phase } else { 0 },
        "name" => event.name = scan::text(value),
        "cat" => event.category = scan::text(value),
        "pid" => event.pid = scan::text(value),
        "tid" => event.tid = scan::text(value),
        "ts" => start = value,
        "dur" => duration = value,
        "id" | "id2" => event.id = scan::text(value),
        "bp" => event.binds_enclosing = true,
        "args" => event.args = value,
        _ => {}
    })?;
    if event.phase != b'M' {
        event.start_ns = nanoseconds::<3>(scan::text(start).trim_ascii())?;
        event.duration_ns = nanoseconds::<3>(scan::text(duration).trim_ascii())?.max(0);
    }
    (event.phase != 0 && event.pid.len().max(event.tid.len()) <= LONGEST_ID).then_some(event)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(json: &str) -> (Vec<String>, TraceMetadata) {
        let (mut names, mut envelope) = (Vec::new(), TraceMetadata::default());
        read(Window::new(json.as_bytes()), &mut envelope, |event| {
            names.push(event.name.to_string());
            Ok(())
        })
        .unwrap();
        (names, envelope)
    }

    const TRACE: &str = r#"{"distributedInfo": {"rank": 3}, "traceEvents": [
        {"ph": "X", "name": "a", "ts": "1.5", "dur": 2, "args": {"speed": inf}},
        {"ph": "X", "name": "stray " quote",
         "ts": 1, "dur": 2},
        {"name": "b", "ph": "M"}, {}], "baseTimeNanoseconds": 7}"#;

    #[test]
    fn a_bad_event_is_skipped_and_keys_may_follow_the_events() {
        let envelope =
            TraceMetadata { base_ns: Some(7), rank: Some(3), skipped: 1, ..TraceMetadata::default() };
        assert_eq!(names(TRACE), (vec!["a".into(), "b".into()], envelope));
    }

    #[test]
    fn a_cut_anywhere_is_noticed() {
        assert!((1..TRACE.len()).all(|cut| names(&TRACE[..cut]).1.cut_short));
    }
}
