//! The kernel's settings that cause jitter: the frequency governor, huge pages, swap and the clock source.

use std::collections::BTreeMap;

use analysis::format::counted;
use monitor_core::sys::time::CPU_CLOCK_SOURCE;

use super::cpu_list::CpuList;
use super::finding::Finding;
use super::host::Host;

pub fn governor(host: &Host) -> Finding {
    const CHECK: &str = "governor";
    let mut governors: BTreeMap<String, CpuList> = BTreeMap::new();
    for core in host.allowed_cores().iter() {
        if let Some(name) = host.read(&format!("sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor")) {
            governors.entry(name).or_default().0.insert(core);
        }
    }
    if governors.is_empty() {
        return Finding::unknown(CHECK, "this kernel does not set the cores' frequency");
    }
    governors.remove("performance");
    if governors.is_empty() {
        return Finding::ok(CHECK, "performance");
    }
    let slow: Vec<String> =
        governors.iter().map(|(name, cores)| format!("{name} on cores {cores}")).collect();
    Finding::warning(
        CHECK,
        format!("{}: a core that has been idle starts slowly", slow.join(", ")),
        "echo performance | sudo tee /sys/devices/system/cpu/cpu*/cpufreq/scaling_governor",
    )
    .host_wide()
}

pub fn huge_pages(host: &Host) -> Finding {
    const CHECK: &str = "huge-pages";
    const FOLDER: &str = "sys/kernel/mm/transparent_hugepage";
    let choice = |file| {
        let choices = host.read(&format!("{FOLDER}/{file}"))?;
        Some(choices.split_once('[')?.1.split_once(']')?.0.to_owned())
    };
    let (Some(enabled), Some(defrag)) = (choice("enabled"), choice("defrag")) else {
        return Finding::unknown(CHECK, "this kernel shows no transparent huge pages");
    };
    let evidence = format!("enabled is {enabled}, defrag is {defrag}");
    let stalls = counted(host.count("proc/vmstat", "compact_stall"), "compaction stall");
    let warning = |harm, remedy| {
        let evidence = format!("{evidence} ({stalls} since boot): {harm}");
        Finding::warning(CHECK, evidence, remedy).host_wide()
    };
    let set = |file, value| format!("echo {value} | sudo tee /{FOLDER}/{file}");
    let (compacts, clears) = ("a page fault may wait for compaction", "any page fault may clear a huge page");
    match (enabled.as_str(), defrag.as_str()) {
        ("always", "always") => warning(compacts, set("enabled", "madvise")).and(set("defrag", "defer")),
        ("always", _) => warning(clears, set("enabled", "madvise")),
        ("madvise", "always") => warning(compacts, set("defrag", "defer")),
        _ => Finding::ok(CHECK, evidence),
    }
}

pub fn swap(host: &Host) -> Finding {
    const CHECK: &str = "swap";
    let Some(areas) = host.read("proc/swaps") else {
        return Finding::ok(CHECK, "this kernel has none");
    };
    let used_kib: Vec<u64> =
        areas.lines().skip(1).filter_map(|area| area.split_whitespace().nth(3)?.parse().ok()).collect();
    match (used_kib.iter().sum(), host.count("proc/vmstat", "pswpin")) {
        _ if used_kib.is_empty() => Finding::ok(CHECK, "off"),
        (0u64, 0) => Finding::ok(CHECK, "on, and never used"),
        (used_kib, pages_in) => Finding::warning(
            CHECK,
            format!(
                "{} in use, {} read back since boot: a thread that touches such a page waits for the disk",
                indicatif::HumanBytes(used_kib * 1024),
                counted(pages_in, "page")
            ),
            "sudo swapoff -a",
        )
        .in_containers(
            "give --memory and --memory-swap the same size",
            "set memorySwap.swapBehavior: NoSwap in the kubelet's configuration",
        ),
    }
}

pub fn clock_source(host: &Host) -> Finding {
    const CHECK: &str = "clock-source";
    const FOLDER: &str = "sys/devices/system/clocksource/clocksource0";
    /// These need no system call either.
    const PARAVIRTUAL: [&str; 2] = ["kvm-clock", "hyperv_clocksource_tsc_page"];
    let Some(current) = host.read(&format!("{FOLDER}/current_clocksource")) else {
        return Finding::unknown(CHECK, "this kernel does not show it");
    };
    if current == CPU_CLOCK_SOURCE || PARAVIRTUAL.contains(&current.as_str()) {
        return Finding::ok(CHECK, current);
    }
    let available = host.read(&format!("{FOLDER}/available_clocksource")).unwrap_or_default();
    let remedy = if available.split_whitespace().any(|name| name == CPU_CLOCK_SOURCE) {
        format!("echo {CPU_CLOCK_SOURCE} | sudo tee /{FOLDER}/current_clocksource")
    } else {
        format!("sudo dmesg | grep -i clocksource  # says why the kernel gave up {CPU_CLOCK_SOURCE}")
    };
    Finding::warning(CHECK, format!("{current}: each reading of the time may be a system call"), remedy)
        .host_wide()
}

#[cfg(test)]
mod tests {
    use super::super::finding::Verdict;
    use super::*;

    fn check(check: fn(&Host) -> Finding, files: &[(&str, &str)]) -> Finding {
        let (host, _folder) = Host::fixture(files);
        check(&host)
    }

    #[test]
    fn only_the_governors_of_the_jobs_cores_count() {
        let files =
            [0, 1, 2, 3].map(|core| format!("sys/devices/system/cpu/cpu{core}/cpufreq/scaling_governor"));
        let on = |allowed| {
            let names = ["performance", "powersave", "powersave", "ondemand"];
            let mut files: Vec<_> = files.iter().map(String::as_str).zip(names).collect();
            files.push(("proc/self/status", allowed));
            check(governor, &files)
        };
        assert!(on("Cpus_allowed_list:\t0-2").evidence.starts_with("powersave on cores 1-2:"));
        assert_eq!(on("Cpus_allowed_list:\t0").verdict, Verdict::Ok);
        assert_eq!(check(governor, &[]).verdict, Verdict::Unknown);
    }

    #[test]
    fn each_harmful_huge_page_setting_gets_its_line() {
        let with = |enabled, defrag| {
            let folder = "sys/kernel/mm/transparent_hugepage";
            let (first, second) = (format!("{folder}/enabled"), format!("{folder}/defrag"));
            check(huge_pages, &[(&first, enabled), (&second, defrag), ("proc/vmstat", "compact_stall 1234")])
        };
        let both = with("[always] madvise never", "[always] defer madvise");
        assert!(both.evidence.contains("1,234 compaction stalls") && both.remedy.len() == 2);
        assert!(
            with("always [madvise]", "[always] defer").remedy[0].ends_with("transparent_hugepage/defrag")
        );
        assert_eq!(with("always [madvise] never", "always [madvise]").verdict, Verdict::Ok);
        assert_eq!(with("always madvise [never]", "[always] madvise").verdict, Verdict::Ok);
    }

    #[test]
    fn swap_matters_once_it_is_used() {
        let with =
            |areas| check(swap, &[("proc/swaps", &format!("Filename Type Size Used Priority\n{areas}"))]);
        assert_eq!(with("").evidence, "off");
        assert_eq!(with("/swap file 8388604 0 -2").verdict, Verdict::Ok);
        assert!(
            with("/swap file 8388604 1024 -2\n/b partition 9000 2048 -3").evidence.starts_with("3.00 MiB")
        );
    }

    #[test]
    fn a_slow_clock_source_is_replaced_only_by_one_that_the_kernel_offers() {
        let with = |current, available| {
            let files = ["current", "available"]
                .map(|kind| format!("sys/devices/system/clocksource/clocksource0/{kind}_clocksource"));
            check(clock_source, &[(&files[0], current), (&files[1], available)])
        };
        assert_eq!(with(CPU_CLOCK_SOURCE, "").verdict, Verdict::Ok);
        assert!(with("hpet", CPU_CLOCK_SOURCE).remedy[0].starts_with("echo"));
        assert!(with("hpet", "hpet acpi_pm").remedy[0].contains("dmesg"));
    }
}
