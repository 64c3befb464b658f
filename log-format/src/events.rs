//! The names of perf's generic events, in any case and by any alias, and what each says about a call.

/// Each event's name and aliases, at the index that is its `config`.
pub const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
pub const SOFTWARE: [&[&str]; 9] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
];
const CACHES: [&[&str]; 7] = [
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC", "L2"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "reference", "ops", "access"], &["misses", "miss"]];
/// Which operations each cache has, as bits.
const OPERATIONS_OF_CACHE: [u8; 7] = [0b111, 0b101, 0b111, 0b111, 0b001, 0b001, 0b111];

/// The kinds of event that bear on a cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventClass {
    PageFaults,
    TaskClock,
    Cycles,
    Instructions,
    CacheMisses,
}

impl EventClass {
    /// Takes a name as `perf` spells it, with or without a PMU and modifiers.
    pub fn of(event: &str) -> Option<Self> {
        let name = event.split('/').nth(1).unwrap_or(event).split(':').next()?;
        if let Some(config) = cache_config(name) {
            // The later rows are the TLBs, the branch predictor and NUMA nodes.
            return (config & 0xff <= 2 && config >> 16 == 1).then_some(Self::CacheMisses);
        }
        let usual_name = |table: &[&[&'static str]]| Some(table[position(table, name)? as usize][0]);
        match usual_name(&HARDWARE).or(usual_name(&SOFTWARE)).unwrap_or(&name.to_ascii_lowercase()) {
            "page-faults" | "minor-faults" => Some(Self::PageFaults),
            "task-clock" | "cpu-clock" => Some(Self::TaskClock),
            "cycles" | "cpu_cycles" => Some(Self::Cycles),
            "instructions" | "inst_retired" => Some(Self::Instructions),
            name if name.contains("cache") && (name.contains("miss") || name.contains("refill")) => {
                Some(Self::CacheMisses)
            }
            _ => None,
        }
    }
}

/// The cache events' usual names.
pub fn cache_names() -> Vec<String> {
    let mut names = Vec::new();
    for (cache, operations) in CACHES.iter().zip(OPERATIONS_OF_CACHE) {
        for (_, operation) in OPERATIONS.iter().enumerate().filter(|(bit, _)| operations >> bit & 1 == 1) {
            names.push(format!("{}-{}", cache[0], operation[1]));
            names.push(format!("{}-{}-misses", cache[0], operation[0]));
        }
    }
    names
}

/// Reads `cache[-operation][-result]`. The defaults are loads and accesses.
pub fn cache_config(name: &str) -> Option<u64> {
    let (cache, rest) = take_word(&CACHES, name)?;
    let (operation, rest) = take_word(&OPERATIONS, rest).unwrap_or((0, rest));
    let (result, rest) = take_word(&RESULTS, rest).unwrap_or((0, rest));
    let exists = OPERATIONS_OF_CACHE[cache as usize] >> operation & 1 == 1;
    (rest.is_empty() && exists).then_some(cache | operation << 8 | result << 16)
}

/// Finds the table's word with which `text` starts, and gives what follows its dash.
fn take_word<'a>(table: &[&[&str]], text: &'a str) -> Option<(u64, &'a str)> {
    let ends = text.match_indices('-').map(|(dash, _)| (dash, dash + 1)).chain([(text.len(), text.len())]);
    ends.take(3).find_map(|(end, next)| Some((position(table, &text[..end])?, &text[next..])))
}

pub fn position(table: &[&[&str]], name: &str) -> Option<u64> {
    let index = table.iter().position(|names| names.iter().any(|known| known.eq_ignore_ascii_case(name)))?;
    Some(index as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_that_is_counted_has_its_class() {
        for name in
            ["LLC-load-misses", "llc-load-misses:u", "L2-miss", "CACHE-MISSES", "cpu/l2d_cache_refill/"]
        {
            assert_eq!(EventClass::of(name), Some(EventClass::CacheMisses), "{name}");
        }
        assert_eq!(EventClass::of("CPU-Cycles"), Some(EventClass::Cycles));
        assert_eq!(["LLC-loads", "branch-misses", "dTLB-load-misses"].map(EventClass::of), [None; 3]);
    }
}
