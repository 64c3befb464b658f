//! A record as an event.

use std::borrow::Cow;

use analysis::cause::can_be_true;
use analysis::read::{Field, Kind, Record};
use analysis::stacks::culprit::Culprit;
use analysis::verdicts::SlowCall;
use log_format::MAX_EVENTS;

use super::culprit::{self, push_culprit};
use super::json::{push_decimal, push_escaped, push_integer, push_milliseconds, push_string, push_unsigned};
use super::timeline::Span;

/// Keys of `args` that an unknown key of `extraInfo` must not take. Insight takes any `ph` for the event's end.
const RESERVED_KEYS: [&str; 7] =
    ["ph", "rankId", "duration_ns", "ipc", "cache-miss-rate", "cause", "typical_ms"];

/// Each ratio's key, and the events above and below its line.
const RATIOS: [(&str, &str, &str); 4] = [
    ("ipc", "instructions", "cycles"),
    ("ipc", "instructions", "cpu-cycles"),
    ("cache-miss-rate", "LLC-load-misses", "LLC-loads"),
    ("cache-miss-rate", "cache-misses", "cache-references"),
];

/// Writes records' events. It keeps what it worked out from one record's keys, since the next mostly has the same.
#[derive(Default)]
pub struct CallWriter {
    layout: Option<u64>,
    /// The text before each field's value, such as `,"event-cycles":`, and where in `keys` it ends.
    keys: Vec<u8>,
    key_ends: Vec<usize>,
    has_parts: bool,
    /// The position and the key of each count.
    events: Vec<(usize, Box<str>)>,
    /// A ratio's key, and the positions of its two counts.
    ratios: Vec<(&'static str, usize, usize)>,
}

impl CallWriter {
    /// Layouts are numbered anew in each batch.
    pub fn start_batch(&mut self) {
        self.layout = None;
    }

    /// Appends all of the event but its track.
    #[inline]
    pub fn push(
        &mut self,
        out: &mut Vec<u8>,
        record: &Record<'_>,
        span: Span,
        slow: Option<SlowCall>,
        culprit: Option<&Culprit>,
    ) {
        if self.layout != Some(record.layout) {
            self.learn(record);
        }
        out.extend_from_slice(br#","name":""#);
        if record.plain {
            out.extend_from_slice(record.raw_name.as_bytes());
        } else {
            push_escaped(out, &record.name());
        }
        out.extend_from_slice(br#"","cat":"function""#);
        span.push(out);
        out.extend_from_slice(br#","args":{"rankId":"#);
        push_integer(out, record.rank);
        out.extend_from_slice(br#","duration_ns":"#);
        push_unsigned(out, record.duration_ns);
        let hides_parts = self.has_parts
            && record.parts().as_ref().is_some_and(|parts| !can_be_true(parts.total(), record.duration_ns));
        let mut key_start = 0;
        for (field, key_end) in record.fields.iter().zip(&self.key_ends) {
            let key = &self.keys[std::mem::replace(&mut key_start, *key_end)..*key_end];
            if !(hides_parts && matches!(field.kind, Kind::Part(_))) {
                out.extend_from_slice(key);
                push_value(out, field);
            }
        }
        for (key, above, below) in &self.ratios {
            push_ratio(out, key, record.fields[*above].integer, record.fields[*below].integer);
        }
        push_verdict(out, slow, culprit);
        out.extend_from_slice(br#"},"ph":"X"}"#);
    }

    fn learn(&mut self, record: &Record<'_>) {
        self.layout = Some(record.layout);
        self.has_parts = record.parts().is_some();
        self.keys.clear();
        self.key_ends.clear();
        for field in &record.fields {
            self.keys.extend_from_slice(b",\"");
            push_key(&mut self.keys, field, record.plain);
            self.keys.extend_from_slice(b"\":");
            self.key_ends.push(self.keys.len());
        }
        let counts = || record.fields.iter().enumerate().filter(|(_, field)| field.kind == Kind::Count);
        if !counts()
            .map(|(position, field)| (position, field.raw_key))
            .eq(self.events.iter().map(|(position, key)| (*position, &**key)))
        {
            self.events = counts().map(|(position, field)| (position, field.raw_key.into())).collect();
            self.ratios =
                ratios(&counts().map(|(position, field)| (position, field.name())).collect::<Vec<_>>());
        }
    }
}

/// The ratios that `events` give. Two counts go together only if they have the same modifiers, such as `:u`.
fn ratios(events: &[(usize, Cow<'_, str>)]) -> Vec<(&'static str, usize, usize)> {
    let events = &events[..events.len().min(MAX_EVENTS)];
    let found = RATIOS.iter().filter_map(|(key, above, below)| {
        events.iter().find_map(|(position, event)| {
            let modifiers = event.strip_prefix(above)?;
            let partner = events.iter().find(|(_, other)| other.strip_prefix(below) == Some(modifiers))?;
            Some((*key, *position, partner.0))
        })
    });
    let mut found: Vec<_> = found.collect();
    found.dedup_by_key(|(key, ..)| *key);
    found
}

/// Appends the `args` that only a slow call has.
#[inline]
pub fn push_verdict(out: &mut Vec<u8>, slow: Option<SlowCall>, culprit: Option<&Culprit>) {
    if let Some(slow) = slow {
        out.extend_from_slice(br#","cause":"#);
        push_string(out, slow.cause.name());
        out.extend_from_slice(br#","typical_ms":"#);
        push_milliseconds(out, slow.typical_ns);
        culprit.into_iter().for_each(|culprit| push_culprit(out, culprit));
    }
}

/// Appends all but the track of the instant that marks a slow call on its process's lane of those.
pub fn push_mark(
    out: &mut Vec<u8>,
    name: &str,
    tid: u32,
    span: Span,
    slow: SlowCall,
    culprit: Option<&Culprit>,
) {
    out.extend_from_slice(br#","name":"#);
    push_string(out, &format!("{}: {name}", slow.cause.name()));
    out.extend_from_slice(br#","cat":"slow","s":"t""#);
    span.push_start(out);
    out.extend_from_slice(br#","args":{"thread":"#);
    push_integer(out, tid);
    out.extend_from_slice(br#","excess_ms":"#);
    push_milliseconds(out, slow.excess_ns);
    culprit.into_iter().for_each(|culprit| push_culprit(out, culprit));
    out.extend_from_slice(br#"},"ph":"I"}"#);
}

fn push_key(out: &mut Vec<u8>, field: &Field<'_>, plain: bool) {
    match field.kind {
        Kind::Part(part) => {
            out.extend_from_slice(part.name().as_bytes());
            out.extend_from_slice(b"_ms");
        }
        Kind::Other if RESERVED_KEYS.iter().chain(&culprit::KEYS).any(|key| *key == field.key()) => {
            out.extend_from_slice(b"extra-");
            out.extend_from_slice(field.key().as_bytes());
        }
        _ if plain => out.extend_from_slice(field.raw_key.as_bytes()),
        _ => push_escaped(out, &field.key()),
    }
}

#[inline(always)]
fn push_value(out: &mut Vec<u8>, field: &Field<'_>) {
    match (field.kind, field.raw_value.as_bytes()) {
        (Kind::Part(_), _) => push_milliseconds(out, field.integer),
        (kind, digits @ [b'1'..=b'9', ..]) if kind.is_integer() => out.extend_from_slice(digits),
        (kind, _) if kind.is_integer() => push_integer(out, field.integer.cast_signed()),
        _ => match field.json_number() {
            Some(number) => out.extend_from_slice(number.as_bytes()),
            None => push_string(out, &field.text()),
        },
    }
}

#[inline(always)]
fn push_ratio(out: &mut Vec<u8>, key: &str, above: u64, below: u64) {
    if below > 0 {
        out.extend_from_slice(b",\"");
        out.extend_from_slice(key.as_bytes());
        out.extend_from_slice(b"\":");
        push_decimal::<4>(out, (above as f64 / below as f64 * 1e4 + 0.5) as u64);
    }
}
