//! What to do about each cause, as far as its evidence says.

use log_format::{Evidence, Part};

use super::cause::Cause;
use super::cores::Cores;
use super::losses::{Loss, Losses, loads_data};
use super::ranks::{Ranks, Straggler};
use super::run::{FunctionId, ProcessId, Run};
use super::stalls::Wait;
use crate::profiles::ftrace::scheduler::CoreOwner;

/// The worst instance of a cause.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub cause: Cause,
    pub function: FunctionId,
    pub process: ProcessId,
    pub evidence: Evidence,
    /// The function of another thread that it waited for.
    pub awaited: Option<FunctionId>,
}

#[derive(Clone, Debug)]
pub struct Advice {
    pub case: Case,
    pub remedy: Remedy,
}

/// A setting to change, a change to the code, or a way to learn more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remedy {
    FreezeGc,
    GcThresholds([u32; 3]),
    RaiseQuota { cores: u32 },
    LimitThreads(u32),
    KeepFreedMemory,
    BindCores,
    BindNumaNode,
    MoveOffCores(CoreOwner),
    LoaderWorkers(u32),
    SaveInBackground,
    UseProcess,
    MeasureCauses,
    ProfileDevice,
    ViewTrace,
    TagSize,
    MarkWaits,
    MarkMoreOfStep,
}

impl Remedy {
    /// The environment variables that apply it, if any do.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::LimitThreads(threads) => vec![("OMP_NUM_THREADS", threads.to_string())],
            Self::KeepFreedMemory => {
                vec![("MALLOC_MMAP_MAX_", "0".into()), ("MALLOC_TRIM_THRESHOLD_", (16u64 << 30).to_string())]
            }
            _ => Vec::new(),
        }
    }
}

/// One piece for each cause that matters, the stragglers' first.
pub fn advise(run: &Run, losses: &Losses, ranks: &Ranks, cores: &Cores) -> Vec<Advice> {
    let case_of_row = |row: &Straggler| Case {
        cause: row.cause,
        function: row.function,
        process: row.process,
        evidence: row.evidence,
        awaited: None,
    };
    let stragglers = ranks.findings.iter().map(|finding| case_of_row(&ranks.stragglers[finding.rows[0]]));
    let rank_zero_work =
        ranks.rank_zero_work.iter().filter(|row| losses.is_much_for_all(row.excess_ns)).map(case_of_row);
    let case_of_loss = |loss: &Loss, cause| {
        let stall = &loss.functions[0].worst;
        Case {
            cause,
            function: stall.inside.unwrap_or(stall.function),
            process: stall.process,
            evidence: stall.evidence,
            awaited: if let Some(Wait::Thread { function, .. }) = stall.waited_for { function } else { None },
        }
    };
    let mattering = losses.by_cause.iter().chain(&losses.in_workers).filter(|loss| losses.matters(loss));
    // Some running comes with every stall, and is no cause of its own.
    let second = |loss: &Loss| {
        let (part, _) = loss.second_part().filter(|(part, _)| *part != Part::Cpu)?;
        Some(case_of_loss(loss, Cause::Part(part)))
    };
    let stalls =
        mattering.clone().map(|loss| case_of_loss(loss, loss.cause)).chain(mattering.filter_map(second));
    let case_of_part = |part, function| {
        let process =
            run.processes.iter().position(|process| process.functions.iter().any(|f| f.id == function))?;
        Some(Case {
            cause: Cause::Part(part),
            function,
            process,
            evidence: run.processes[process].quota,
            awaited: None,
        })
    };
    let overheads =
        losses.overheads.iter().filter_map(|overhead| case_of_part(overhead.part, overhead.function));

    let mut advice: Vec<Advice> = Vec::new();
    for case in stragglers.chain(stalls).chain(rank_zero_work).chain(overheads) {
        if advice.iter().all(|given| given.case.cause != case.cause) {
            advice.push(Advice { case, remedy: case.remedy(run, ranks) });
        }
    }
    if let Some((owner, _)) = cores.all.first() {
        let case = Case {
            cause: Cause::Part(Part::Preempted),
            function: 0,
            process: 0,
            evidence: Evidence::default(),
            awaited: None,
        };
        advice.push(Advice { case, remedy: Remedy::MoveOffCores(owner.clone()) });
    }
    advice
}

impl Case {
    fn remedy(&self, run: &Run, ranks: &Ranks) -> Remedy {
        let Evidence { gc_generation, quota_millicores, read_bytes, written_bytes, major_faults, .. } =
            self.evidence;
        let loads_data = loads_data(run.name(self.function));
        let part = match self.cause {
            Cause::Part(part) => part,
            Cause::Cache => return Remedy::BindNumaNode,
            Cause::Unknown => return Remedy::MeasureCauses,
        };
        match part {
            Part::Gc if gc_generation.is_some_and(|generation| generation < 2) => {
                Remedy::GcThresholds([50_000, 20, 100])
            }
            Part::Gc => Remedy::FreezeGc,
            Part::Throttled if (1..1000).contains(&quota_millicores) => Remedy::RaiseQuota { cores: 2 },
            Part::Throttled => {
                let sharing = run.processes[self.process].environment("LOCAL_WORLD_SIZE");
                let sharing = sharing.and_then(|ranks| ranks.parse().ok()).unwrap_or(1u32);
                Remedy::LimitThreads((quota_millicores / 1000 / sharing.max(1)).max(1))
            }
            Part::Preempted => Remedy::BindCores,
            Part::Io
                if read_bytes > written_bytes || major_faults > 0 || written_bytes == 0 && loads_data =>
            {
                Remedy::LoaderWorkers(8)
            }
            Part::Io => Remedy::SaveInBackground,
            Part::Blocked if self.awaited.is_some() => Remedy::ViewTrace,
            Part::Blocked if ranks.sync_points.contains(&self.function) => Remedy::MarkMoreOfStep,
            Part::Blocked if loads_data => Remedy::LoaderWorkers(8),
            Part::Blocked => Remedy::MarkWaits,
            Part::Gil => Remedy::UseProcess,
            Part::PageFaults => Remedy::KeepFreedMemory,
            Part::Device => Remedy::ProfileDevice,
            Part::Cpu => Remedy::TagSize,
        }
    }
}
