//! What this host lets this user measure, each source tried for real.

use log_format::Part;
use monitor_core::counters::Rung;
use monitor_core::meter::{Plan, Survey};
use monitor_core::settings::{Scope, Settings};

use super::finding::Finding;
use super::python;

pub fn check(survey: &Survey) -> Vec<Finding> {
    let mut findings = vec![perf(&survey.rung)];
    // Without perf, these fail for the reason that has just been given.
    if !matches!(survey.rung, Rung::NoPerf(_)) {
        findings.push(tried(
            "hardware",
            "cycles, instructions and the like can be counted",
            &survey.hardware_counters,
        ));
        if survey.hardware_counters.is_ok() {
            findings.push(tried("user-reads", "counters are read without a system call", &survey.user_reads));
        }
        findings.push(tried("switch-ring", "switches are seen without a system call", &survey.switch_ring));
    }
    findings.push(tried("getrusage", "it counts page faults and switches", &survey.usage));
    findings.push(tried("schedstat", "it times the wait for a core", &survey.schedstat));
    findings.extend(parts());
    findings
}

fn perf(rung: &Rung) -> Finding {
    const CHECK: &str = "perf";
    match rung {
        Rung::Privileged => Finding::ok(CHECK, "it counts in user mode and in the kernel"),
        Rung::UserOnly => Finding::ok(CHECK, "it counts in user mode alone, which is enough for every cause"),
        Rung::NoPerf(why) => {
            let mut finding = explained(CHECK, why);
            finding.evidence += ": there are no hardware counters, and each call costs a system call";
            finding
        }
    }
}

fn tried(check: &'static str, evidence: &str, result: &Result<(), String>) -> Finding {
    result.as_ref().map_or_else(|why| explained(check, why), |()| Finding::ok(check, evidence))
}

/// Takes apart the recorder's form: `reason; remedy (Docker: form; Kubernetes: form) rest of the remedy`.
fn explained(check: &'static str, why: &str) -> Finding {
    let Some((evidence, remedy)) = why.split_once("; ") else { return Finding::lack(check, why) };
    let with_forms = || {
        let (start, rest) = remedy.split_once(" (Docker: ")?;
        let (docker, rest) = rest.split_once("; Kubernetes: ")?;
        let (kubernetes, end) = rest.split_once(')')?;
        Some(Finding::warning(check, evidence, [start, end].concat()).in_containers(docker, kubernetes))
    };
    with_forms().unwrap_or_else(|| Finding::warning(check, evidence, remedy))
}

/// One finding for all of the parts that can be measured, and one for each of the others.
fn parts() -> Vec<Finding> {
    let own = Plan::new(&[], Scope::Thread, Settings::default().causes).status().causes;
    let python = python::ask();
    let (mut measured, mut others) = (Vec::new(), Vec::new());
    for part in Part::ALL {
        let name = part.name();
        let status = match (part, &python) {
            (Part::Device, _) => {
                others.push(Finding::unknown(
                    name,
                    "it depends on the job's libraries: see funcmon.status() there",
                ));
                continue;
            }
            (Part::Gc | Part::Gil, Err(error)) => {
                others.push(Finding::unknown(name, format!("it depends on the job's Python, and {error}")));
                continue;
            }
            (Part::Gc | Part::Gil, Ok(python)) => python.causes.get(name),
            _ => own.get(name),
        };
        match status.map(String::as_str) {
            Some("ok") => measured.push(name),
            why => others.push(explained(name, why.unwrap_or("it was not reported"))),
        }
    }
    let version = python.map(|python| format!(" (Python {})", python.version)).unwrap_or_default();
    others.insert(0, Finding::ok("parts", measured.join(", ") + &version));
    others
}
