//! Each remedy in words, with the line to type.

use analysis::Analysis;
use analysis::advice::{Advice, Remedy};
use analysis::cause::Cause;
use analysis::format::{counted, quoted};
use analysis::profiles::ftrace::scheduler::CoreOwner;
use indicatif::DecimalBytes;
use log_format::{Evidence, Part};

/// For each piece of advice: its cause, a text that ends in a colon, and the line. `logs` names the logs in a command.
pub fn all(analysis: &Analysis<'_>, logs: &str) -> Vec<(Cause, String, String)> {
    let worded =
        |advice: &Advice| Some((advice.case.cause, text(analysis, advice), line(&advice.remedy, logs)?));
    analysis.advice.iter().filter_map(worded).collect()
}

fn line(remedy: &Remedy, logs: &str) -> Option<String> {
    Some(match remedy {
        Remedy::FreezeGc => "gc.collect(); gc.freeze()".into(),
        Remedy::GcThresholds([young, middle, old]) => format!("gc.set_threshold({young}, {middle}, {old})"),
        Remedy::RaiseQuota { cores } => format!("docker update --cpus {cores} CONTAINER"),
        Remedy::LimitThreads(_) | Remedy::KeepFreedMemory => remedy
            .variables()
            .iter()
            .fold("export".into(), |line, (name, value)| format!("{line} {name}={value}")),
        Remedy::BindCores => "taskset -c CORES python ...".into(),
        Remedy::BindNumaNode => "numactl --cpunodebind=0 --membind=0 python ...".into(),
        Remedy::MoveOffCores(CoreOwner::Task { tid, .. }) => format!("taskset -pc CORES {tid}"),
        Remedy::MoveOffCores(owner) => {
            let number: u32 = owner.name().strip_prefix("irq ")?.split(' ').next()?.parse().ok()?;
            format!("echo CORES > /proc/irq/{number}/smp_affinity_list")
        }
        Remedy::LoaderWorkers(workers) => {
            format!("DataLoader(..., num_workers={workers}, prefetch_factor=4, persistent_workers=True)")
        }
        Remedy::SaveInBackground => {
            "torch.distributed.checkpoint.async_save(state, checkpoint_id=path)".into()
        }
        Remedy::UseProcess => "concurrent.futures.ProcessPoolExecutor(1).submit(work)".into(),
        Remedy::MeasureCauses => "FUNCMON_CAUSES=on funcmon run -- python ...".into(),
        Remedy::ProfileDevice => format!("funcmon report {logs} --with PROFILE"),
        Remedy::ViewTrace => format!("funcmon convert {logs}"),
        Remedy::TagSize => r#"with funcmon.region("part", tags={"tokens": n}): ..."#.into(),
        Remedy::MarkWaits => r#"with funcmon.region("wait"): ..."#.into(),
        Remedy::MarkMoreOfStep => r#"with funcmon.region("part"): ..."#.into(),
    })
}

fn text(analysis: &Analysis<'_>, Advice { case, remedy }: &Advice) -> String {
    let (run, process) = (analysis.run, &analysis.run.processes[case.process]);
    let (name, awaited) =
        (quoted(run.name(case.function)), case.awaited.map(|function| quoted(run.name(function))));
    let amount = |verb: &str, bytes| {
        if bytes > 0 { format!(" as it {verb} {}", DecimalBytes(bytes)) } else { String::new() }
    };
    match remedy {
        Remedy::FreezeGc => format!(
            "A full collection walks every Python object that is alive.{} Once the model and the data are \
             loaded, put them out of its reach:",
            match analysis.ranks.compared {
                2.. =>
                    " With many ranks it is best planned too: gc.disable(), then gc.collect() at the same step on all of them.",
                _ => "",
            }
        ),
        Remedy::GcThresholds(_) => {
            format!("{name} makes so many objects that young ones are collected often. Collect less often:")
        }
        Remedy::RaiseQuota { .. } => format!(
            "{} Even one busy thread needs more: raise it (resources.limits.cpu in Kubernetes):",
            used_quota(&case.evidence)
        ),
        Remedy::LimitThreads(_) => format!(
            "{} Raise the quota (docker --cpus, or resources.limits.cpu in Kubernetes), or run no more \
             busy threads than it has cores, loader workers included:",
            used_quota(&case.evidence)
        ),
        Remedy::KeepFreedMemory => format!(
            "{name} touched fresh memory. Allocate large buffers once and reuse them, or have malloc \
             keep what is freed, at the price of a larger process:"
        ),
        Remedy::BindCores => format!(
            "Other tasks had {}{} while {name} was ready to run. Move them away or run fewer threads \
             and workers (`funcmon doctor` checks both), and bind each process to cores of its own:",
            case.evidence.core.map_or("the cores".into(), |core| format!("core {core}")),
            process.host.as_ref().map(|host| format!(" of host {host}")).unwrap_or_default()
        ),
        Remedy::BindNumaNode => format!(
            "{name} ran the same instructions with more cache misses: a neighbour shares its cache, \
             or its memory is on another NUMA node. Keep the job and its memory on one node:"
        ),
        Remedy::MoveOffCores(owner) => {
            let verb = if matches!(owner, CoreOwner::Task { .. }) { "Move" } else { "Steer" };
            format!("{verb} {} to cores that the job does not use:", quoted(owner.name()))
        }
        Remedy::LoaderWorkers(_) if case.cause == Cause::Part(Part::Io) => format!(
            "{name} waited for storage{}. Keep the data on a local disk, and read ahead in workers:",
            amount("read", case.evidence.read_bytes)
        ),
        Remedy::LoaderWorkers(_) => {
            format!(
                "{name} waited for its next batch. Give the loader more workers, and let them work ahead:"
            )
        }
        Remedy::SaveInBackground => format!(
            "{name} waited for storage{}. Write from another thread or process; for a checkpoint:",
            amount("wrote", case.evidence.written_bytes)
        ),
        Remedy::UseProcess => format!(
            "Another thread held the GIL{}, while {name} needed it. Move that thread's work to a process:",
            awaited.map(|holder| format!(", in {holder}")).unwrap_or_default()
        ),
        Remedy::MeasureCauses => {
            format!("The logs do not say where {name} spent that time. Run the job again with causes on:")
        }
        Remedy::ProfileDevice => format!(
            "{name} waited longer for the device, so the delay is there or in another rank. Profile a \
             few such steps with torch.profiler, and lay its trace over these logs:"
        ),
        Remedy::ViewTrace => format!(
            "{name} slept until {} ended on another thread. Shorten that, or what the two share; to see both:",
            awaited.unwrap_or_default()
        ),
        Remedy::TagSize => format!(
            "{name} ran on the CPU for longer: a larger input, a recompilation or a rare branch{}. \
             Tag its calls with the size of their input, and mark its parts, to see which:",
            match process.functions.iter().any(|function| function.baseline.typical.parts.is_some()) {
                true => "",
                false => "; without parts, a collection looks the same",
            }
        ),
        Remedy::MarkWaits => format!(
            "{name} slept: on a lock, a queue, a socket or a timer. Mark each call in it that can wait, \
             to see which one did:"
        ),
        Remedy::MarkMoreOfStep => format!(
            "Ranks wait for each other in {name}, so either the network was slow or a rank was late in \
             code that is not monitored, or that only it runs. Mark more of the step:"
        ),
    }
}

fn used_quota(&Evidence { quota_millicores, threads, .. }: &Evidence) -> String {
    let quota = match quota_millicores {
        0 => String::new(),
        1000 => " of 1 core".into(),
        _ => format!(" of {} cores", f64::from(quota_millicores) / 1000.0),
    };
    let with = (threads > 0).then(|| format!(", with {} in this process", counted(threads.into(), "thread")));
    format!("The job's cgroup used up its CPU quota{quota}{}.", with.unwrap_or_default())
}
