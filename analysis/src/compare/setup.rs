//! What the headers say of a run's hosts, versions and settings, and where two runs differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::run::{Process, Run};

/// Where one of these differs, waits for a core are the job's own doing.
const SHARING_CORES: [&str; 7] = [
    "cores",
    "ranks",
    "LOCAL_WORLD_SIZE",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OMP_WAIT_POLICY",
];

/// The values that a run's processes have, each once. None where it is not set.
#[derive(Debug, Serialize)]
pub struct Difference {
    pub key: String,
    pub base: BTreeSet<String>,
    pub new: BTreeSet<String>,
}

impl Difference {
    pub fn bears_on_sharing_cores(&self) -> bool {
        SHARING_CORES.contains(&self.key.as_str())
    }
}

pub fn has_headers(run: &Run) -> bool {
    run.processes.iter().any(|process| process.header.is_some())
}

pub fn differences(base: &Run, new: &Run) -> Vec<Difference> {
    let with_headers = has_headers(base) && has_headers(new);
    let [mut base, mut new] = [base, new].map(|run| facts(run, with_headers));
    let keys: BTreeSet<_> = base.keys().chain(new.keys()).cloned().collect();
    let difference = |key: String| {
        let [base, new] = [&mut base, &mut new].map(|facts| facts.remove(&key).unwrap_or_default());
        (base != new).then_some(Difference { key, base, new })
    };
    keys.into_iter().filter_map(difference).collect()
}

fn facts(run: &Run, with_headers: bool) -> BTreeMap<String, BTreeSet<String>> {
    let mut facts = BTreeMap::<_, BTreeSet<_>>::new();
    let ranks: BTreeSet<_> = run.processes.iter().map(|process| process.rank).collect();
    facts.entry("ranks".into()).or_default().insert(ranks.len().to_string());
    for (key, value) in run.processes.iter().filter(|_| with_headers).flat_map(facts_of_process) {
        facts.entry(key).or_default().insert(value);
    }
    facts
}

fn facts_of_process(process: &Process) -> Vec<(String, String)> {
    let Some(header) = &process.header else { return Vec::new() };
    let mut facts = vec![("host".into(), header.host.clone()), ("funcmon".into(), header.version.clone())];
    facts.extend(header.environment.clone());
    if let Some(status) = &process.status {
        let threshold = status.threshold_ns.map_or("auto".into(), |ns| (ns as f64 / 1e6).to_string());
        facts.extend([("threshold_ms".into(), threshold), ("scope".into(), status.scope.clone())]);
        for (key, outcomes) in [("events", &status.events), ("causes", &status.causes)] {
            facts.extend(
                outcomes
                    .iter()
                    .filter(|(_, outcome)| *outcome == "ok")
                    .map(|(name, _)| (key.into(), name.clone())),
            );
        }
    }
    facts.retain(|(_, value)| !value.is_empty());
    facts
}
