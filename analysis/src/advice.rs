//! What to do about each cause, as far as its evidence says.

use indicatif::DecimalBytes;
use log_format::{Evidence, Part};

use super::cause::Cause;
use super::losses::{Loss, Losses, loads_data};
use super::ranks::{Ranks, Straggler};
use super::run::{FunctionId, Process, Run};
use super::stalls::Wait;
use crate::format::{counted, quoted};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    pub cause: Cause,
    /// It ends in a colon, before `line`.
    pub text: String,
    /// What to type.
    pub line: String,
}

/// The worst instance of a cause.
struct Case<'a> {
    cause: Cause,
    function: FunctionId,
    process: &'a Process,
    evidence: Evidence,
    /// The function of another thread that it waited for.
    awaited: Option<FunctionId>,
}

/// One piece for each cause that matters, the stragglers' first.
pub fn advise(run: &Run, losses: &Losses, ranks: &Ranks) -> Vec<Advice> {
    let case_of_row = |row: &Straggler| Case {
        cause: row.cause,
        function: row.function,
        process: &run.processes[row.process],
        evidence: row.evidence,
        awaited: None,
    };
    let stragglers = ranks.findings.iter().map(|finding| case_of_row(&ranks.stragglers[finding.rows[0]]));
    let duties = ranks.duties.iter().filter(|row| losses.is_much_for_all(row.excess_ns)).map(case_of_row);
    let case_of_loss = |loss: &Loss, cause| {
        let stall = &loss.functions[0].worst;
        Case {
            cause,
            function: stall.inside.unwrap_or(stall.function),
            process: &run.processes[stall.process],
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
            run.processes.iter().find(|process| process.functions.iter().any(|f| f.id == function))?;
        Some(Case { cause: Cause::Part(part), function, process, evidence: process.quota, awaited: None })
    };
    let burdens = losses.burdens.iter().filter_map(|burden| case_of_part(burden.part, burden.function));

    let mut advice: Vec<Advice> = Vec::new();
    for case in stragglers.chain(stalls).chain(duties).chain(burdens) {
        if advice.iter().all(|given| given.cause != case.cause) {
            let (text, line) = case.remedy(run, ranks);
            advice.push(Advice { cause: case.cause, text, line });
        }
    }
    advice
}

impl Case<'_> {
    fn remedy(&self, run: &Run, ranks: &Ranks) -> (String, String) {
        let name = quoted(run.name(self.function));
        match self.cause {
            Cause::Part(Part::Gc) => self.for_gc(&name, ranks.compared > 1),
            Cause::Part(Part::Throttled) => self.for_quota(),
            Cause::Part(Part::Preempted) => self.for_preemption(&name),
            Cause::Part(Part::Io) => self.for_storage(&name),
            Cause::Part(Part::Blocked) => self.for_sleep(&name, run, ranks),
            Cause::Part(Part::Gil) => {
                let holder = self.awaited.map(|function| format!(", in {}", quoted(run.name(function))));
                let text = format!(
                    "Another thread held the GIL{}, while {name} needed it. Move that thread's work to a process:",
                    holder.unwrap_or_default()
                );
                (text, "concurrent.futures.ProcessPoolExecutor(1).submit(work)".into())
            }
            Cause::Part(Part::PageFaults) => (
                format!(
                    "{name} touched fresh memory. Allocate large buffers once and reuse them, or have malloc \
                     keep what is freed, at the price of a larger process:"
                ),
                "export MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=17179869184".into(),
            ),
            Cause::Part(Part::Device) => (
                format!(
                    "{name} waited longer for the device, so the delay is there or in another rank. Profile a \
                     few such steps with torch.profiler, and lay its trace over these logs:"
                ),
                "funcmon report LOGS --with PROFILE".into(),
            ),
            Cause::Part(Part::Cpu) => (
                format!(
                    "{name} ran on the CPU for longer: a larger input, a recompilation or a rare branch{}. \
                     Tag its calls with the size of their input, and mark its parts, to see which:",
                    if self.is_split() { "" } else { "; without parts, a collection looks the same" }
                ),
                r#"with funcmon.region("part", tags={"tokens": n}): ..."#.into(),
            ),
            Cause::Cache => (
                format!(
                    "{name} ran the same instructions with more cache misses: a neighbour shares its cache, \
                     or its memory is on another NUMA node. Keep the job and its memory on one node:"
                ),
                "numactl --cpunodebind=0 --membind=0 python ...".into(),
            ),
            Cause::Unknown => (
                format!(
                    "The logs do not say where {name} spent that time. Run the job again with causes on:"
                ),
                "FUNCMON_CAUSES=on funcmon run -- python ...".into(),
            ),
        }
    }

    fn is_split(&self) -> bool {
        self.process.functions.iter().any(|function| function.baseline.typical.parts.is_some())
    }

    fn for_gc(&self, name: &str, several_ranks: bool) -> (String, String) {
        if self.evidence.gc_generation.is_some_and(|generation| generation < 2) {
            let text = format!(
                "{name} makes so many objects that young ones are collected often. Collect less often:"
            );
            return (text, "gc.set_threshold(50_000, 20, 100)".into());
        }
        let planned = " With many ranks it is best planned too: gc.disable(), then gc.collect() at the same \
                       step on all of them.";
        let text = format!(
            "A full collection walks every Python object that is alive.{} Once the model and the data are \
             loaded, put them out of its reach:",
            if several_ranks { planned } else { "" }
        );
        (text, "gc.collect(); gc.freeze()".into())
    }

    fn for_quota(&self) -> (String, String) {
        let Evidence { quota_millicores, threads, .. } = self.evidence;
        let sharing = self.process.environment("LOCAL_WORLD_SIZE").and_then(|ranks| ranks.parse().ok());
        let fitting = (quota_millicores / 1000 / sharing.unwrap_or(1u32).max(1)).max(1);
        let quota = match quota_millicores {
            0 => "its CPU quota".into(),
            1000 => "its CPU quota of 1 core".into(),
            _ => format!("its CPU quota of {} cores", f64::from(quota_millicores) / 1000.0),
        };
        let with = if threads > 0 {
            format!(", with {} in this process", counted(threads.into(), "thread"))
        } else {
            String::new()
        };
        let used = format!("The job's cgroup used up {quota}{with}.");
        if (1..1000).contains(&quota_millicores) {
            let text = format!(
                "{used} Even one busy thread needs more: raise it (resources.limits.cpu in Kubernetes):"
            );
            return (text, "docker update --cpus 2 CONTAINER".into());
        }
        let text = format!(
            "{used} Raise the quota (docker --cpus, or resources.limits.cpu in Kubernetes), or run no more \
             busy threads than it has cores, loader workers included:"
        );
        (text, format!("export OMP_NUM_THREADS={fitting}"))
    }

    fn for_preemption(&self, name: &str) -> (String, String) {
        let core = self.evidence.core.map_or("the cores".into(), |core| format!("core {core}"));
        let host = self.process.host.as_ref().map(|host| format!(" of host {host}")).unwrap_or_default();
        let text = format!(
            "Other tasks had {core}{host} while {name} was ready to run. Move them away or run fewer threads \
             and workers (`funcmon doctor` checks both), and bind each process to cores of its own:"
        );
        (text, "taskset -c CORES python ...".into())
    }

    fn for_storage(&self, name: &str) -> (String, String) {
        let Evidence { read_bytes, written_bytes, major_faults, .. } = self.evidence;
        let amount = |verb: &str, bytes| format!(" as it {verb} {}", DecimalBytes(bytes));
        if read_bytes > written_bytes || major_faults > 0 || written_bytes == 0 && loads_data(name) {
            let text = format!(
                "{name} waited for storage{}. Keep the data on a local disk, and read ahead in workers:",
                if read_bytes > 0 { amount("read", read_bytes) } else { String::new() }
            );
            return (text, LOADER_LINE.into());
        }
        let text = format!(
            "{name} waited for storage{}. Write from another thread or process; for a checkpoint:",
            if written_bytes > 0 { amount("wrote", written_bytes) } else { String::new() }
        );
        (text, "torch.distributed.checkpoint.async_save(state, checkpoint_id=path)".into())
    }

    fn for_sleep(&self, name: &str, run: &Run, ranks: &Ranks) -> (String, String) {
        if let Some(function) = self.awaited {
            let text = format!(
                "{name} slept until {} ended on another thread. Shorten that, or what the two share; to see both:",
                quoted(run.name(function))
            );
            (text, "funcmon convert LOGS".into())
        } else if ranks.meeting_points.contains(&self.function) {
            let text = format!(
                "Ranks wait for each other in {name}, so either the network was slow or a rank was late in \
                 code that is not monitored, or that only it runs. Mark more of the step:"
            );
            (text, r#"with funcmon.region("part"): ..."#.into())
        } else if loads_data(name) {
            let text = format!(
                "{name} waited for its next batch. Give the loader more workers, and let them work ahead:"
            );
            (text, LOADER_LINE.into())
        } else {
            let text = format!(
                "{name} slept: on a lock, a queue, a socket or a timer. Mark each call in it that can wait, \
                 to see which one did:"
            );
            (text, r#"with funcmon.region("wait"): ..."#.into())
        }
    }
}

const LOADER_LINE: &str = "DataLoader(..., num_workers=8, prefetch_factor=4, persistent_workers=True)";
