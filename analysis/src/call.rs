//! A record as the analysis keeps it: numbers only, and a few dozen bytes when packed.

use log_format::Counts;
use log_format::{Evidence, Parts};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// A position in its process's `functions`.
    pub function: u32,
    pub tid: u32,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub step: Option<i64>,
    pub warm_up: bool,
    /// It need not nest with the other calls of its thread.
    pub asynchronous: bool,
    pub parts: Option<Parts>,
    /// By position in its process's `events`.
    pub counts: Counts,
    pub evidence: Evidence,
    /// A position in its function's `classes`.
    pub class: u8,
    /// The amount of work, or 0 if it is not known.
    pub size: u64,
    /// The time inside it that is judged by itself, and that time's parts: inner phases, and `sync_ns`.
    pub apart_ns: u64,
    pub apart: Parts,
    /// It has a class or a size, and so is part of the `apart_ns` of the call around it.
    pub is_judged_apart: bool,
    /// The end of a `backward`, in which it waited for the other ranks.
    pub sync_ns: Option<u64>,
    /// For a step, the time of the evaluation in it. For unmonitored time, the longest gap, which begins at `start_ns`.
    pub piece_ns: u64,
    /// For unmonitored time: the functions before and after that gap, as positions in its process plus one, or 0.
    pub between: [u32; 2],
    /// Where its tags and details lie: a position in its process's `texts`, and the offset there plus one, or 0.
    pub text: (u32, u32),
}

const HAS_STEP: u64 = 1;
const HAS_PARTS: u64 = 2;
const HAS_EVIDENCE: u64 = 4;
const WARM_UP: u64 = 8;
const ASYNCHRONOUS: u64 = 16;
const HAS_WORKLOAD: u64 = 32;
const HAS_APART: u64 = 64;
const IS_JUDGED_APART: u64 = 128;

impl Call {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }

    /// Without the time that is judged apart.
    pub fn own_ns(&self) -> u64 {
        self.duration_ns.saturating_sub(self.apart_ns)
    }

    pub fn own_parts(&self) -> Option<Parts> {
        self.parts.map(|parts| parts.minus(&self.apart))
    }

    /// `events` is the number of events that its process has shown so far.
    pub(super) fn pack(&self, events: usize, out: &mut Vec<u8>) {
        let has_evidence = self.evidence != Evidence::default();
        let has_workload = u64::from(self.class)
            | self.size
            | self.piece_ns
            | u64::from(self.text.1 | self.between[0] | self.between[1])
            != 0
            || self.sync_ns.is_some();
        let seen = |value: u64| (value > 0).then_some(value);
        let flags = [
            self.step.is_some(),
            self.parts.is_some(),
            has_evidence,
            self.warm_up,
            self.asynchronous,
            has_workload,
            self.apart_ns > 0,
            self.is_judged_apart,
        ];
        put(out, mask(flags));
        for value in [self.function.into(), self.tid.into(), self.start_ns, self.duration_ns] {
            put(out, value);
        }
        if let Some(step) = self.step {
            put(out, step as u64);
        }
        if let Some(parts) = &self.parts {
            put_present(out, parts.0.iter().map(|ns| Some(*ns).filter(|ns| *ns > 0)));
        }
        put_present(out, (0..events).map(|event| self.counts.get(event)));
        if has_workload {
            let (class, text, offset) = (self.class.into(), self.text.0.into(), self.text.1.into());
            put_present(
                out,
                [
                    class,
                    self.size,
                    self.piece_ns,
                    text,
                    offset,
                    self.between[0].into(),
                    self.between[1].into(),
                ]
                .map(seen)
                .into_iter()
                .chain([self.sync_ns]),
            );
        }
        if self.apart_ns > 0 {
            put(out, self.apart_ns);
            put_present(out, self.apart.0.into_iter().map(seen));
        }
        if has_evidence {
            let Evidence { gc_generation, gc_tid, core, migrations, major_faults, .. } = self.evidence;
            let Evidence { read_bytes, written_bytes, quota_millicores, threads, .. } = self.evidence;
            let values = [
                gc_generation.map(u64::from),
                core.map(u64::from),
                seen(gc_tid.into()),
                seen(migrations.into()),
                seen(major_faults.into()),
                seen(read_bytes),
                seen(written_bytes),
                seen(quota_millicores.into()),
                seen(threads.into()),
            ];
            put_present(out, values.into_iter());
        }
    }

    /// Takes from the front of `packed` what [`Self::pack`] wrote.
    #[inline(always)]
    pub(super) fn unpack(packed: &mut &[u8]) -> Self {
        let flags = take(packed);
        let mut call = Self {
            function: take(packed) as u32,
            tid: take(packed) as u32,
            start_ns: take(packed),
            duration_ns: take(packed),
            step: (flags & HAS_STEP != 0).then(|| take(packed) as i64),
            warm_up: flags & WARM_UP != 0,
            is_judged_apart: flags & IS_JUDGED_APART != 0,
            asynchronous: flags & ASYNCHRONOUS != 0,
            ..Self::default()
        };
        if flags & HAS_PARTS != 0 {
            let parts = call.parts.insert(Parts::default());
            take_present(packed, |part, ns| parts.0[part] = ns);
        }
        take_present(packed, |event, count| call.counts.set(event, count));
        if flags & HAS_WORKLOAD != 0 {
            take_present(packed, |position, value| match position {
                0 => call.class = value as u8,
                1 => call.size = value,
                2 => call.piece_ns = value,
                3 => call.text.0 = value as u32,
                4 => call.text.1 = value as u32,
                5 | 6 => call.between[position - 5] = value as u32,
                _ => call.sync_ns = Some(value),
            });
        }
        if flags & HAS_APART != 0 {
            call.apart_ns = take(packed);
            take_present(packed, |part, ns| call.apart.0[part] = ns);
        }
        if flags & HAS_EVIDENCE != 0 {
            let evidence = &mut call.evidence;
            take_present(packed, |position, value| match position {
                0 => evidence.gc_generation = Some(value as u8),
                1 => evidence.core = Some(value as u16),
                2 => evidence.gc_tid = value as u32,
                3 => evidence.migrations = value as u32,
                4 => evidence.major_faults = value as u32,
                5 => evidence.read_bytes = value,
                6 => evidence.written_bytes = value,
                7 => evidence.quota_millicores = value as u32,
                _ => evidence.threads = value as u32,
            });
        }
        call
    }
}

fn mask(bits: impl IntoIterator<Item = bool>) -> u64 {
    bits.into_iter().enumerate().fold(0, |mask, (position, bit)| mask | u64::from(bit) << position)
}

/// A byte for the length, then the value's low bytes. Unlike LEB128 this has no branch to mispredict.
#[inline(always)]
fn put(out: &mut Vec<u8>, value: u64) {
    let length = 8 - value.leading_zeros() as usize / 8;
    let end = out.len() + 1 + length;
    out.extend_from_slice(&(u128::from(value) << 8 | length as u128).to_le_bytes());
    out.truncate(end);
}

#[inline(always)]
fn take(packed: &mut &[u8]) -> u64 {
    let length = usize::from(packed[0]);
    let value = match packed[1..].first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes) & ((1u128 << (8 * length)) - 1) as u64,
        None => packed[1..=length].iter().rfold(0, |value, byte| value << 8 | u64::from(*byte)),
    };
    *packed = &packed[1 + length..];
    value
}

/// Two bytes with a bit for each value, then those that are present.
#[inline(always)]
fn put_present(out: &mut Vec<u8>, values: impl Iterator<Item = Option<u64>>) {
    let (at, mut present) = (out.len(), 0u16);
    out.extend_from_slice(&[0; 2]);
    for (position, value) in values.enumerate() {
        if let Some(value) = value {
            present |= 1 << position;
            put(out, value);
        }
    }
    out[at..at + 2].copy_from_slice(&present.to_le_bytes());
}

#[inline(always)]
fn take_present(packed: &mut &[u8], mut each: impl FnMut(usize, u64)) {
    let mut present = u16::from_le_bytes([packed[0], packed[1]]);
    *packed = &packed[2..];
    while present != 0 {
        each(present.trailing_zeros() as usize, take(packed));
        present &= present - 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packed_call_comes_back_whole() {
        let mut counts = Counts::default();
        counts.set(1, 0);
        counts.set(15, u64::MAX);
        let full = Call {
            function: 70_000,
            tid: u32::MAX,
            start_ns: 1 << 60,
            duration_ns: 256,
            step: Some(-3),
            warm_up: true,
            asynchronous: true,
            parts: Some(Parts([1, 0, 2, 0, 0, 0, 0, 0, 253])),
            counts,
            evidence: Evidence {
                gc_generation: Some(0),
                gc_tid: 2,
                core: Some(3),
                migrations: 4,
                major_faults: 5,
                read_bytes: 6,
                written_bytes: 7,
                quota_millicores: 8,
                threads: 900,
            },
            class: 3,
            size: 4096,
            apart_ns: 9,
            apart: Parts([0, 9, 0, 0, 0, 0, 0, 0, 0]),
            is_judged_apart: true,
            sync_ns: Some(0),
            piece_ns: 10,
            between: [4, 1],
            text: (2, 77),
        };
        let calls = [full, Call::default(), full];
        let mut packed = Vec::new();
        calls.iter().for_each(|call| call.pack(16, &mut packed));
        let mut rest = packed.as_slice();
        assert_eq!(calls.map(|_| Call::unpack(&mut rest)), calls);
        assert!(rest.is_empty());
    }
}
