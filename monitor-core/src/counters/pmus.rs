//! The performance monitoring units that sysfs describes: their events, and the terms that build one.

use std::fs;
use std::path::PathBuf;

use crate::problem::nearest;
use crate::sys::perf::Code;

const CONFIG_WORDS: [&str; 4] = ["config", "config1", "config2", "config3"];

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    pub pmu_type: u32,
    folder: PathBuf,
}

/// All units under `folder`, by name.
pub fn list(folder: impl Into<PathBuf>) -> Vec<Pmu> {
    let folder = folder.into();
    let read = |name: String| {
        let folder = folder.join(&name);
        let pmu_type = fs::read_to_string(folder.join("type")).ok()?.trim().parse().ok()?;
        Some(Pmu { name, pmu_type, folder })
    };
    file_names(folder.clone()).into_iter().filter_map(read).collect()
}

impl Pmu {
    /// Whether it counts for cores. A hybrid CPU has one such unit for each type of core.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.folder.join("cpus").exists()
    }

    /// Whether it counts for a whole socket or device, and so for no thread.
    pub fn is_uncore(&self) -> bool {
        self.folder.join("cpumask").exists()
    }

    pub fn event_names(&self) -> Vec<String> {
        // `name.scale` and `name.unit` describe an event.
        file_names(self.folder.join("events")).into_iter().filter(|name| !name.contains('.')).collect()
    }

    /// Reads what stands between the slashes of `cpu/event=0x3c,umask=1/` or `cpu/mem-loads/`.
    pub fn code(&self, terms: &str) -> Result<Code, String> {
        let mut code = Code::new(self.pmu_type, 0);
        for term in terms.split(',').map(str::trim) {
            match self.event_names().into_iter().find(|event| event.eq_ignore_ascii_case(term)) {
                Some(event) => {
                    let terms = self.read("events", &event).unwrap_or_default();
                    terms.trim().split(',').try_for_each(|term| self.apply(term, &mut code))?;
                }
                None => self.apply(term, &mut code)?,
            }
        }
        Ok(code)
    }

    fn apply(&self, term: &str, code: &mut Code) -> Result<(), String> {
        let (key, text) = term.split_once('=').map_or((term, "1"), |(key, text)| (key.trim(), text.trim()));
        let mut keys = file_names(self.folder.join("format"));
        let format = if keys.iter().any(|known| known == key) {
            self.read("format", key).unwrap_or_default()
        } else if CONFIG_WORDS.contains(&key) {
            format!("{key}:0-63")
        } else {
            keys.extend(self.event_names());
            return Err(format!("{} has no event or term {key:?}; {}", self.name, nearest(key, &keys)));
        };
        // sysfs leaves some of an event's terms for the user to give.
        if text == "?" {
            return Ok(());
        }
        let value = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
        let value = value.map_err(|_| format!("{term:?} has no number; write one such as {key}=0x3c"))?;
        place(format.trim(), value, code)
            .ok_or_else(|| format!("{term:?} does not fit in the term's bits ({})", format.trim()))
    }

    fn read(&self, folder: &str, name: &str) -> Option<String> {
        fs::read_to_string(self.folder.join(folder).join(name)).ok()
    }
}

/// Spreads `value` over the bits that a format such as `config:0-7,32-35` names, lowest first.
fn place(format: &str, mut value: u64, code: &mut Code) -> Option<()> {
    let (word, ranges) = format.split_once(':')?;
    let word = &mut code.config[CONFIG_WORDS.iter().position(|name| *name == word)?];
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for bit in first.parse::<u32>().ok()?..=last.parse().ok()? {
            *word = *word & !1u64.checked_shl(bit)? | (value & 1) << bit;
            value >>= 1;
        }
    }
    (value == 0).then_some(())
}

fn file_names(folder: PathBuf) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
