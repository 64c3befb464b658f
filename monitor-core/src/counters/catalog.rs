//! This host's events, each tried for this user.

use log_format::events::{HARDWARE, SOFTWARE, cache_names};

use super::host::Host;
use super::selection::{CountedFor, Selection};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Software,
    Hardware,
    Cache,
    /// Named by one of this host's PMUs in sysfs.
    Pmu,
}

impl EventKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Software => "software",
            Self::Hardware => "hardware",
            Self::Cache => "cache",
            Self::Pmu => "pmu",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CatalogEntry {
    /// As the `events` setting takes it.
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: EventKind,
    /// Whether funcmon can count it for this user; if not, the reason and the remedy.
    pub counts: Result<(), String>,
}

/// Every generic event, and every named event of a PMU that can count for a thread.
pub fn catalog() -> Vec<CatalogEntry> {
    let host = Host::probe();
    let entry = |kind, name: &str, aliases: &[&str]| {
        let problem = Selection::new(&host, &[name.to_owned()], CountedFor::Monitored).problems.remove(0);
        let aliases = aliases.iter().map(|alias| alias.to_string()).collect();
        let counts = problem.map_or(Ok(()), |problem| Err(problem.to_string()));
        CatalogEntry { name: name.to_owned(), aliases, kind, counts }
    };
    let mut entries = Vec::new();
    entries.extend(SOFTWARE.map(|names| entry(EventKind::Software, names[0], &names[1..])));
    entries.extend(HARDWARE.map(|names| entry(EventKind::Hardware, names[0], &names[1..])));
    entries.extend(cache_names().iter().map(|name| entry(EventKind::Cache, name, &[])));
    for pmu in host.pmus().iter().filter(|pmu| !pmu.is_uncore()) {
        let names = pmu.event_names().into_iter().map(|event| format!("{}/{event}/", pmu.name));
        entries.extend(names.map(|name| entry(EventKind::Pmu, &name, &[])));
    }
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_faults_count_everywhere_and_each_refusal_has_a_reason() {
        let entries = catalog();
        let faults = entries.iter().find(|entry| entry.name == "page-faults").unwrap();
        assert_eq!((&faults.counts, &faults.aliases[..]), (&Ok(()), &["faults".to_owned()][..]));
        for entry in &entries {
            assert!(
                entry.counts.as_ref().err().is_none_or(|why| !why.contains("unknown event")),
                "{entry:?}"
            );
        }
    }
}
