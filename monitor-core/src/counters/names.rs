//! Events as `perf` spells them.

use log_format::events::{HARDWARE, SOFTWARE, cache_config, cache_names, position};
use perf_event_open_sys::bindings as abi;

use super::pmus::Pmu;
use super::software::Software;
use crate::problem::nearest;
use crate::sys::perf::{Code, Modes};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// On a hybrid CPU, one for each type of core. Their counts add up.
    pub codes: Vec<Code>,
    /// What `:u` or `:k` asked for.
    pub modes: Option<Modes>,
    /// Whether it takes one of a core's few counters.
    pub on_core: bool,
}

impl Event {
    /// The same count, as the kernel keeps it without perf.
    pub fn software(&self) -> Option<Software> {
        let code = self.codes.first().filter(|code| code.pmu_type == abi::PERF_TYPE_SOFTWARE)?;
        let software = Software::from_config(code.config[0])?;
        // Only faults have a mode. perf itself would count 0 for `context-switches:u`.
        (self.modes.is_none_or(|modes| modes == Modes::Both) || !software.is_fault()).then_some(software)
    }
}

pub fn parse(name: &str, pmus: &[Pmu]) -> Result<Event, String> {
    let (body, modifiers) = match name.rfind('/') {
        Some(slash) => (&name[..=slash], name[slash + 1..].trim_start_matches(':')),
        None => name.split_once(':').unwrap_or((name, "")),
    };
    let (codes, on_core) = match body.split_once('/') {
        Some((unit, terms)) => with_terms(unit, terms, pmus)?,
        None => by_name(body, pmus)?,
    };
    let modes = match modifiers {
        "" => None,
        "u" => Some(Modes::User),
        "k" => Some(Modes::Kernel),
        "uk" | "ku" => Some(Modes::Both),
        _ => {
            return Err(format!("{modifiers:?} is no modifier; write :u for user mode or :k for the kernel"));
        }
    };
    Ok(Event { codes, modes, on_core })
}

fn with_terms(unit: &str, terms: &str, pmus: &[Pmu]) -> Result<(Vec<Code>, bool), String> {
    let terms = terms.strip_suffix('/').ok_or("the closing slash is missing; write pmu/terms/")?;
    // `cpu` stands for the cores' units, whatever this host calls them.
    let units: Vec<&Pmu> =
        pmus.iter().filter(|pmu| pmu.name == unit || unit == "cpu" && pmu.is_core()).collect();
    let Some(first) = units.first() else {
        let names: Vec<String> = pmus.iter().map(|pmu| pmu.name.clone()).collect();
        return Err(format!("this host has no PMU {unit:?}; {}", nearest(unit, &names)));
    };
    Ok((units.iter().map(|pmu| pmu.code(terms)).collect::<Result<_, _>>()?, first.is_core()))
}

fn by_name(name: &str, pmus: &[Pmu]) -> Result<(Vec<Code>, bool), String> {
    if let Some(config) = position(&SOFTWARE, name) {
        return Ok((vec![Code::software(config as u32)], false));
    }
    let cores: Vec<&Pmu> = pmus.iter().filter(|pmu| pmu.is_core()).collect();
    if let Some(code) = hardware_code(name) {
        let on = |core: &&Pmu| match code.pmu_type {
            abi::PERF_TYPE_RAW => Code { pmu_type: core.pmu_type, ..code },
            // The upper half of a generic event's `config` chooses the unit.
            _ => Code::new(code.pmu_type, code.config[0] | u64::from(core.pmu_type) << 32),
        };
        return Ok((if cores.len() > 1 { cores.iter().map(on).collect() } else { vec![code] }, true));
    }
    let has_it = |pmu: &&Pmu| pmu.event_names().iter().any(|event| event.eq_ignore_ascii_case(name));
    let mut units: Vec<&Pmu> = cores.into_iter().filter(has_it).collect();
    let on_core = !units.is_empty();
    units.extend(pmus.iter().find(has_it).filter(|_| !on_core));
    if units.is_empty() {
        let generic =
            HARDWARE.iter().chain(&SOFTWARE).flat_map(|names| names.iter().map(|name| name.to_string()));
        let known: Vec<String> =
            pmus.iter().flat_map(Pmu::event_names).chain(cache_names()).chain(generic).collect();
        return Err(format!("unknown event; {}", nearest(name, &known)));
    }
    Ok((units.iter().map(|pmu| pmu.code(name)).collect::<Result<_, _>>()?, on_core))
}

fn hardware_code(name: &str) -> Option<Code> {
    let raw = || {
        let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'))?;
        u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
    };
    position(&HARDWARE, name)
        .map(|config| Code::new(abi::PERF_TYPE_HARDWARE, config))
        .or_else(|| Some(Code::new(abi::PERF_TYPE_HW_CACHE, cache_config(name)?)))
        .or_else(|| Some(Code::new(abi::PERF_TYPE_RAW, raw()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counters::fake::sysfs;

    fn code(name: &str, pmus: &[Pmu]) -> (u32, [u64; 4]) {
        let event = parse(name, pmus).unwrap();
        assert_eq!(event.codes.len(), 1);
        (event.codes[0].pmu_type, event.codes[0].config)
    }

    #[test]
    fn generic_names_have_the_codes_that_perf_gives_them() {
        let expected = [
            ("cpu-cycles", 0, 0),
            ("Instructions", 0, 1),
            ("branch-misses", 0, 5),
            ("idle-cycles-backend", 0, 8),
            ("cs", 1, 3),
            ("major-faults", 1, 6),
            ("LLC-loads", 3, 2),
            ("LLC-load-misses", 3, 0x10002),
            ("llc-misses", 3, 0x10002),
            ("l1-d-write-miss", 3, 0x10100),
            ("dTLB-speculative-read-misses", 3, 0x10203),
            ("branch-load-misses", 3, 0x10005),
            ("r11", 4, 0x11),
            ("r1a8:u", 4, 0x1a8),
        ];
        for (name, pmu_type, config) in expected {
            assert_eq!(code(name, &[]), (pmu_type, [config, 0, 0, 0]), "{name}");
        }
        assert!(cache_names().iter().all(|name| code(name, &[]).0 == 3));
    }

    #[test]
    fn sysfs_gives_named_events_and_terms() {
        let (_folder, pmus) = sysfs(&["armv8_pmuv3_0"]);
        for name in ["armv8_pmuv3_0/l2d_cache_refill/", "L2D_CACHE_REFILL", "cpu/event=23/u"] {
            assert_eq!(code(name, &pmus), (8, [0x17, 0, 0, 0]), "{name}");
        }
        assert_eq!(code("cpu/event=0x1c2,umask=3,long/", &pmus), (8, [0x1_0000_03c2, 1, 0, 0]));
        assert_eq!(code("cpu/l2d_cache_refill, config2=5/", &pmus), (8, [0x17, 0, 5, 0]));
        assert_eq!(parse("cpu/event=1/:k", &pmus).unwrap().modes, Some(Modes::Kernel));
    }

    #[test]
    fn a_hybrid_cpu_gets_a_code_for_each_type_of_core() {
        let (_folder, pmus) = sysfs(&["cpu_atom", "cpu_core"]);
        let codes = |name| parse(name, &pmus).unwrap().codes;
        assert_eq!(codes("instructions"), [Code::new(0, 8 << 32 | 1), Code::new(0, 9 << 32 | 1)]);
        assert_eq!(codes("r3c"), [Code::new(8, 0x3c), Code::new(9, 0x3c)]);
        assert_eq!(codes("cpu_core/event=0x3c/"), [Code::new(9, 0x3c)]);
    }

    #[test]
    fn a_bad_name_gets_the_nearest_right_one() {
        let (_folder, pmus) = sysfs(&["armv8_pmuv3_0"]);
        let expected = [
            ("cylces", "did you mean cycles?"),
            ("page_faults", "did you mean page-faults?"),
            ("LLC-load-mises", "did you mean LLC-load-misses?"),
            ("iTLB-stores", "did you mean dTLB-stores?"),
            ("l2d_cache_refil", "did you mean l2d_cache_refill?"),
            ("armv8_pmuv3/l2d_cache_refill/", "did you mean armv8_pmuv3_0?"),
            ("cpu/evnet=1/", "did you mean event?"),
            ("cpu/../type/", "no event or term"),
            ("cpu/event=x/", "has no number"),
            ("cpu/umask=256/", "does not fit"),
            ("cpu/", "closing slash"),
            ("cycles:p", "is no modifier"),
            ("周期", "`funcmon events`"),
            ("", "unknown event"),
        ];
        for (name, remedy) in expected {
            let reason = parse(name, &pmus).unwrap_err();
            assert!(reason.contains(remedy), "{name}: {reason}");
        }
    }

    #[test]
    fn only_faults_differ_by_mode() {
        let software = |name| parse(name, &[]).unwrap().software();
        assert_eq!(software("context-switches:u"), Some(Software::Switches));
        assert_eq!(software("faults"), Some(Software::Faults));
        assert_eq!(software("page-faults:u"), None);
    }
}
