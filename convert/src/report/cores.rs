//! What ftrace says of the slow calls: who had their cores.

use analysis::Analysis;
use analysis::format::{counted, duration, listed, quoted};
use analysis::profiles::ftrace::scheduler::CoreOwner;

use crate::document::{Sentence, Table};
use crate::phrases;

const MOST_NAMED: usize = 3;

pub fn sentence(analysis: &Analysis<'_>) -> Option<Sentence> {
    let cores = &analysis.cores;
    let text = match cores.explained(&analysis.stall_analysis.stalls).count() as u64 {
        0 if cores.by_stall.is_empty() => return None,
        0 => format!(
            "ftrace covers {}, and shows no task or interrupt in the way.",
            counted(cores.by_stall.len() as u64, "slow call")
        ),
        calls => format!(
            "ftrace shows who had the core in {}: {}.",
            counted(calls, "slow call"),
            takers(&cores.all)
        ),
    };
    Some(text.into())
}

pub fn table(analysis: &Analysis<'_>) -> Table {
    let (cores, stalls) = (&analysis.cores, &analysis.stall_analysis.stalls);
    let explained: Vec<_> = cores.explained(stalls).collect();
    let rows = explained.iter().map(|position| {
        let stall = &stalls[*position];
        let taken = duration(cores.taken_ns(*position));
        [
            phrases::call(analysis.run, stall),
            duration(stall.duration_ns),
            taken,
            takers(&cores.by_stall[position]),
        ]
    });
    Table::new(["slow call", ">duration", ">core taken", "by"], 10, rows)
}

/// Those that had a fiftieth of the time of the first.
fn takers(takers: &[(CoreOwner, u64)]) -> String {
    let main = takers.iter().take(MOST_NAMED).filter(|(_, ns)| *ns >= takers[0].1 / 50);
    let named = main.map(|(holder, ns)| match holder {
        CoreOwner::Task { name, tid } => format!("{} (tid {tid}) for {}", quoted(name), duration(*ns)),
        CoreOwner::Interrupt(name) => format!("{} for {}", quoted(name), duration(*ns)),
        CoreOwner::Idle => format!("nobody for {}", duration(*ns)),
    });
    listed(&named.collect::<Vec<_>>())
}
