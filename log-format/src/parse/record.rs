//! One record, as a view of its line.

use std::borrow::Cow;

use chrono::NaiveDateTime;

use super::fields::{Field, Kind, decode_if};
use super::numbers::{digits, microseconds};
use super::{Damage, is_special};
use crate::record::key;
use crate::{Evidence, Parts};

/// A record with a longer name is skipped.
pub const MAX_NAME_BYTES: usize = 1 << 20;
/// Later starts and longer calls are absurd: about 146 years, and 417 days.
const LATEST_START_NS: u64 = 1 << 62;
const LONGEST_CALL_NS: u64 = 1 << 55;

#[derive(Clone, Debug, Default)]
pub struct Record<'a> {
    /// As written. [`Self::name`] decodes it.
    pub raw_name: &'a str,
    /// On `CLOCK_MONOTONIC_RAW`.
    pub start_ns: u64,
    pub duration_ns: u64,
    pub rank: i64,
    pub pid: u32,
    pub tid: u32,
    /// `None` in the original's logs.
    pub step: Option<i64>,
    /// The first call of its function in the process, which is warm-up.
    pub first: bool,
    /// Other calls could run on its thread while it was suspended.
    pub asynchronous: bool,
    /// The pairs of `extraInfo`, in the line's order.
    pub fields: Vec<Field<'a>>,
    /// Two records of one text with the same layout have the same keys in the same order.
    pub layout: u64,
    /// Nothing in the line needs decoding, or escaping in JSON.
    pub plain: bool,
    /// funcmon wrote it, and not the original.
    pub encoded: bool,
    pub(super) date: &'a str,
    pub(super) lost_a_number: bool,
    process_name: &'a str,
    thread_name: &'a str,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn name(&self) -> Cow<'a, str> {
        decode_if(self.encoded && !self.plain, self.raw_name)
    }

    pub fn process_name(&self) -> Cow<'a, str> {
        decode_if(self.encoded && !self.plain, self.process_name)
    }

    pub fn thread_name(&self) -> Cow<'a, str> {
        decode_if(self.encoded && !self.plain, self.thread_name)
    }

    pub fn end_ns(&self) -> u64 {
        self.start_ns + self.duration_ns
    }

    /// The line's date: local time, just after the call ended, cut to the millisecond.
    pub fn date(&self) -> Option<NaiveDateTime> {
        NaiveDateTime::parse_from_str(self.date, "%Y-%m-%d %H:%M:%S,%3f").ok()
    }

    pub fn fields_of(&self, kind: Kind) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(move |field| field.kind == kind)
    }

    /// Each event's name and count.
    pub fn counts(&self) -> impl Iterator<Item = (Cow<'a, str>, u64)> {
        self.fields_of(Kind::Count).map(|field| (field.name(), field.integer))
    }

    pub fn is_estimate(&self, event: &str) -> bool {
        self.fields_of(Kind::Estimated).any(|field| field.name() == event)
    }

    /// `None` if the call was not split.
    #[inline]
    pub fn parts(&self) -> Option<Parts> {
        let mut parts = None;
        for field in &self.fields {
            if let Kind::Part(part) = field.kind {
                parts.get_or_insert_with(Parts::default)[part] = field.integer;
            }
        }
        parts
    }

    pub fn evidence(&self) -> Evidence {
        let mut evidence = Evidence::default();
        for field in self.fields_of(Kind::Evidence) {
            let small = u32::try_from(field.integer).unwrap_or(u32::MAX);
            match field.raw_key {
                key::GC_GENERATION => evidence.gc_generation = small.try_into().ok(),
                key::GC_TID => evidence.gc_tid = small,
                key::CORE => evidence.core = small.try_into().ok(),
                key::MIGRATIONS => evidence.migrations = small,
                key::MAJOR_FAULTS => evidence.major_faults = small,
                key::READ_BYTES => evidence.read_bytes = field.integer,
                key::WRITTEN_BYTES => evidence.written_bytes = field.integer,
                key::QUOTA_MILLICORES => evidence.quota_millicores = small,
                key::THREADS => evidence.threads = small,
                _ => {}
            }
        }
        evidence
    }

    /// The type of the exception that ended the call.
    pub fn error(&self) -> Option<Cow<'a, str>> {
        self.fields_of(Kind::Error).next().map(Field::text)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Strictness {
    /// As `Clean`, but the line's end has not been looked for. Refuse a new caller, and whatever is not plain.
    Plain,
    /// Refuse whatever may be the sign of two lines run together.
    Clean,
    Tolerant,
}

/// The stretch from ` rankId:` to `extraInfo:`, which most records share with the one before.
#[derive(Clone, Copy, Default)]
pub(super) struct Caller<'a> {
    text: &'a str,
    rank: i64,
    pid: u32,
    process_name: &'a str,
    tid: u32,
    thread_name: &'a str,
}

impl<'a> Caller<'a> {
    /// The original leaves names as they are, so they may hold spaces and what looks like other fields.
    fn parse(text: &'a str, strictness: Strictness) -> Result<Self, Damage> {
        const LAST: &str = " extraInfo:";
        let spaces = || memchr::memrchr_iter(b' ', text.as_bytes());
        let end = spaces().find(|at| text[*at..].starts_with(LAST)).ok_or(Damage::Torn)?;
        let word = |text: &'a str, key: &str| {
            let value = text.strip_prefix(key)?;
            Some(value.split_at(value.bytes().position(|byte| byte == b' ')?))
        };
        let (rank, rest) = word(&text[..end], " rankId:").ok_or(Damage::Torn)?;
        let (pid, rest) = word(rest, " pid:").ok_or(Damage::Torn)?;
        let names = rest.strip_prefix(" pname:").ok_or(Damage::Torn)?;
        let thread_at = |at: usize| {
            let (tid, rest) = word(&names[at..], " tid:")?;
            Some((&names[..at], tid, rest.strip_prefix(" tname:")?))
        };
        let (process_name, tid, thread_name) =
            memchr::memchr_iter(b' ', names.as_bytes()).find_map(thread_at).ok_or(Damage::Torn)?;
        if strictness == Strictness::Clean && names.as_bytes().contains(&b']') && names.contains("][") {
            return Err(Damage::Torn);
        }
        let (Ok(rank), Ok(pid), Ok(tid)) = (rank.parse::<i32>(), pid.parse(), tid.parse()) else {
            return Err(Damage::Number);
        };
        Ok(Self { text: &text[..end + LAST.len()], rank: rank.into(), pid, process_name, tid, thread_name })
    }
}

impl<'a> Record<'a> {
    /// `body` is what follows `name:`. Gives what follows the line.
    #[inline(always)]
    pub(super) fn parse(
        &mut self,
        body: &'a str,
        caller: &mut Caller<'a>,
        strictness: Strictness,
    ) -> Result<&'a str, Damage> {
        let name_end = match strictness {
            Strictness::Plain => body.bytes().position(|byte| byte == b' ' || is_special(byte)),
            Strictness::Clean => body.bytes().position(|byte| byte == b' '),
            Strictness::Tolerant => body.find(" start:"),
        };
        let (name, rest) = body.split_at(name_end.ok_or(Damage::Torn)?);
        if name.len() > MAX_NAME_BYTES {
            return Err(Damage::LongName);
        }
        self.raw_name = name;
        let (start_ns, rest) = time(rest, " start:", LATEST_START_NS)?;
        let (duration_ns, rest) = time(rest, " duration:", LONGEST_CALL_NS)?;
        if caller.text.is_empty() || !rest.starts_with(caller.text) {
            if strictness == Strictness::Plain {
                return Err(Damage::Torn);
            }
            *caller = Caller::parse(rest, strictness)?;
        }
        (self.start_ns, self.duration_ns) = (start_ns, duration_ns);
        (self.rank, self.pid, self.tid) = (caller.rank, caller.pid, caller.tid);
        (self.process_name, self.thread_name) = (caller.process_name, caller.thread_name);
        self.parse_fields(&rest[caller.text.len()..], strictness)
    }

    #[inline(always)]
    fn parse_fields(&mut self, mut rest: &'a str, strictness: Strictness) -> Result<&'a str, Damage> {
        (self.step, self.first, self.asynchronous, self.lost_a_number) = (None, false, false, false);
        let is_end =
            |rest: &str| rest.is_empty() || strictness == Strictness::Plain && rest.starts_with('\n');
        let mut count = 0;
        while !is_end(rest) {
            // Most records have the keys of the one before, which is still in `fields`.
            let repeated = self.fields.get_mut(count).and_then(|field| repeat(field, rest, self.encoded));
            match repeated.and_then(|after| after.strip_prefix(';').or(is_end(after).then_some(after))) {
                Some(after) => rest = after,
                None => {
                    let is_kept;
                    (is_kept, rest) = self.replace_field(count, rest, strictness)?;
                    if !is_kept {
                        continue;
                    }
                }
            }
            let field = &self.fields[count];
            match field.kind {
                Kind::Step => self.step = Some(field.integer.cast_signed()),
                Kind::First => self.first = field.integer != 0,
                Kind::Async => self.asynchronous = field.integer != 0,
                _ => {}
            }
            count += 1;
        }
        self.layout += u64::from(count < self.fields.len());
        self.fields.truncate(count);
        if strictness == Strictness::Plain { rest.strip_prefix('\n').ok_or(Damage::Torn) } else { Ok(rest) }
    }

    /// Puts the first pair of `text` at `position`. Tells whether it was sound, and gives what follows it.
    fn replace_field(
        &mut self,
        position: usize,
        text: &'a str,
        strictness: Strictness,
    ) -> Result<(bool, &'a str), Damage> {
        let ends = |byte| byte == b';' || strictness == Strictness::Plain && is_special(byte);
        let (pair, rest) = text.split_at(text.bytes().position(ends).unwrap_or(text.len()));
        let (field, rest) = (self.any_field(pair), rest.strip_prefix(';').unwrap_or(rest));
        if strictness != Strictness::Tolerant && (field.is_none() || pair.contains(' ')) {
            return Err(Damage::Torn);
        }
        let Some(field) = field else {
            self.lost_a_number |= !pair.is_empty();
            return Ok((false, rest));
        };
        match self.fields.get_mut(position) {
            Some(slot) => {
                self.layout += u64::from((slot.raw_key, slot.encoded) != (field.raw_key, field.encoded));
                *slot = field;
            }
            None => {
                self.layout += 1;
                self.fields.push(field);
            }
        }
        Ok((true, rest))
    }

    fn any_field(&self, pair: &'a str) -> Option<Field<'a>> {
        // The original does not encode the colon in an event such as `cycles:u`.
        let (raw_key, raw_value) =
            if pair.starts_with(key::EVENT) { pair.rsplit_once(':') } else { pair.split_once(':') }?;
        let kind = Kind::of(raw_key);
        let integer = match kind {
            Kind::Step => raw_value.parse::<i64>().ok()?.cast_unsigned(),
            _ if kind.is_integer() => raw_value.parse::<i64>().ok()?.try_into().ok()?,
            _ => 0,
        };
        Some(Field { kind, raw_key, raw_value, integer, encoded: self.encoded })
    }
}

/// The nanoseconds that follow `key`, and the rest of `text`.
#[inline(always)]
fn time<'a>(text: &'a str, key: &str, most_ns: u64) -> Result<(u64, &'a str), Damage> {
    let number = text.strip_prefix(key).ok_or(Damage::Torn)?;
    let sound = microseconds(number).filter(|(ns, rest)| *ns <= most_ns && rest.starts_with(' '));
    sound.ok_or_else(|| if number.contains(' ') { Damage::Number } else { Damage::Torn })
}

/// Updates `field` if `text` starts with its key and an integer, and gives what follows that.
#[inline(always)]
fn repeat<'a>(field: &mut Field<'a>, text: &'a str, encoded: bool) -> Option<&'a str> {
    let length = field.raw_key.len();
    let (key, after_key) = text.as_bytes().split_at_checked(length)?;
    if field.encoded != encoded || !after_key.starts_with(b":") || !is_same(key, field.raw_key.as_bytes()) {
        return None;
    }
    let value = &text[length + 1..];
    let (integer, rest) = digits(value).filter(|(integer, _)| i64::try_from(*integer).is_ok())?;
    (field.raw_value, field.integer) = (&value[..value.len() - rest.len()], integer);
    Some(rest)
}

/// Of two keys of one length. A call of `memcmp` for each would take a fifth of the parser's time.
#[inline(always)]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    fn ends_agree<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    match a.len() {
        4..8 => ends_agree::<4>(a, b),
        8..16 => ends_agree::<8>(a, b),
        16..32 => ends_agree::<16>(a, b),
        _ => a == b,
    }
}
