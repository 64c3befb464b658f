//! The tags and details of the stalls, which the other calls' are not worth reading for.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use log_format::escape::decode;
use log_format::record::key;

use super::run::{ProcessId, Run};
use super::stall_analysis::StallAnalysis;

#[derive(Debug, Default)]
pub struct CallLabels {
    pub tags: BTreeMap<String, String>,
    pub details: BTreeMap<String, String>,
}

/// By process and [`super::call::Call::text`].
#[derive(Debug, Default)]
pub struct Labels(HashMap<(ProcessId, (u32, u32)), CallLabels>);

impl Labels {
    pub fn of(run: &Run, analysis: &StallAnalysis) -> Result<Self> {
        let mut wanted = Vec::new();
        for stall in analysis.stalls.iter().chain(analysis.costs.iter().map(|cost| &cost.worst)) {
            wanted.push((stall.process, stall.text));
            wanted.extend(stall.fetch.map(|fetch| (fetch.process, fetch.text)));
        }
        wanted.retain(|(_, (_, offset))| *offset > 0);
        wanted.sort_unstable();
        let mut labels = HashMap::default();
        for in_block in wanted.chunk_by(|a, b| (a.0, a.1.0) == (b.0, b.1.0)) {
            let (process, (block, _)) = in_block[0];
            let bytes = run.store.get(&run.processes[process].texts[block as usize])?;
            for place @ (_, (_, offset)) in in_block {
                let line =
                    bytes[*offset as usize - 1..].split(|byte| *byte == b'\n').next().unwrap_or_default();
                labels.insert(*place, CallLabels::parse(&String::from_utf8_lossy(line)));
            }
        }
        Ok(Self(labels))
    }

    pub fn get(&self, process: ProcessId, text: (u32, u32)) -> Option<&CallLabels> {
        self.0.get(&(process, text))
    }
}

impl CallLabels {
    fn parse(line: &str) -> Self {
        let with = |prefix| {
            let pairs = line.split(';').filter_map(|pair| pair.strip_prefix(prefix)?.split_once(':'));
            pairs.map(|(key, value)| (decode(key).into(), decode(value).into())).collect()
        };
        Self { tags: with(key::TAG), details: with(key::DETAIL) }
    }
}
