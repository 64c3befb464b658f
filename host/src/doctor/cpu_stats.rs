//! What takes the job's cores from it unseen: interrupts, and a hypervisor.

use std::collections::BTreeMap;

use log_format::steal::{HARMFUL_SHARE, Steal};
use monitor_core::causes::steal::since_boot;

use super::cpu_list::CpuList;
use super::finding::Finding;
use super::host::Host;

/// An interrupt takes a few microseconds, so this many a second take about 1% of a core.
const BUSY_INTERRUPT_RATE: f64 = 3000.0;
/// A short watch has few ticks, and chance moves its share more.
const HARMFUL_BRIEF_STEAL: f64 = 0.1;

/// The kernel's counts since boot, for the job's cores.
pub struct CpuStats {
    /// By core and interrupt number.
    interrupts: BTreeMap<(usize, u32), u64>,
    devices: BTreeMap<u32, String>,
    steal: Steal,
}

impl CpuStats {
    pub fn read(host: &Host) -> Self {
        let cores = host.allowed_cores();
        let steal = since_boot(&host.read("proc/stat").unwrap_or_default(), |core| cores.0.contains(&core));
        let mut stats = Self { interrupts: BTreeMap::new(), devices: BTreeMap::new(), steal };
        stats.read_interrupts(&host.read("proc/interrupts").unwrap_or_default(), &cores);
        stats
    }

    /// Only devices' interrupts have numbers, and only those can be moved.
    fn read_interrupts(&mut self, table: &str, cores: &CpuList) {
        let mut lines = table.lines().map(|line| line.split_whitespace());
        let columns: Vec<usize> =
            lines.next().into_iter().flatten().filter_map(|name| core_number(name, "CPU")).collect();
        for mut words in lines {
            let Some(number) = words.next().and_then(|word| word.strip_suffix(':')?.parse().ok()) else {
                continue;
            };
            for (core, count) in columns.iter().zip(words.by_ref()).filter(|(core, _)| cores.0.contains(core))
            {
                self.interrupts.insert((*core, number), count.parse().unwrap_or(0));
            }
            // arm64 numbers its timer too, of which each core has its own.
            match words.last() {
                Some("arch_timer") => self.interrupts.retain(|(_, other), _| *other != number),
                device => drop(self.devices.insert(number, device.unwrap_or("unnamed").to_owned())),
            }
        }
    }
}

fn core_number(word: &str, prefix: &str) -> Option<usize> {
    word.strip_prefix(prefix)?.parse().ok()
}

pub fn interrupts(before: &CpuStats, after: &CpuStats, seconds: f64) -> Finding {
    const CHECK: &str = "interrupts";
    let mut rates: BTreeMap<usize, Vec<(u32, f64)>> = BTreeMap::new();
    for (key @ (core, number), count) in &after.interrupts {
        let added = count.saturating_sub(*before.interrupts.get(key).unwrap_or(count));
        rates.entry(*core).or_default().push((*number, added as f64 / seconds));
    }
    let total = |core: &usize| rates[core].iter().map(|(_, rate)| rate).sum::<f64>();
    let Some(core) = rates.keys().copied().max_by(|a, b| total(a).total_cmp(&total(b))) else {
        return Finding::unknown(CHECK, "/proc/interrupts shows none");
    };
    let rate = indicatif::HumanCount(total(&core) as u64);
    let source = rates[&core].iter().max_by(|a, b| a.1.total_cmp(&b.1));
    let Some((number, _)) = source.filter(|_| total(&core) >= BUSY_INTERRUPT_RATE) else {
        return Finding::ok(CHECK, format!("{rate} a second from devices, on the busiest core"));
    };
    let evidence = format!("{rate} a second on core {core}, led by {} (IRQ {number})", after.devices[number]);
    let quiet: CpuList = rates.keys().copied().filter(|core| total(core) < BUSY_INTERRUPT_RATE).collect();
    if quiet.count() == 0 {
        let remedy =
            format!("echo CORE | sudo tee /proc/irq/{number}/smp_affinity_list  # a core outside the job");
        return Finding::warning(CHECK, evidence, remedy).host_wide();
    }
    Finding::warning(CHECK, evidence, format!("taskset -c {quiet} COMMAND")).in_containers(
        format!("--cpuset-cpus={quiet}"),
        "steer the interrupt to the kubelet's reservedSystemCPUs, with cpuManagerPolicy: static",
    )
}

/// An idle core has nothing stolen, so a quiet moment proves nothing: the share since boot stands in.
pub fn steal(before: &CpuStats, after: &CpuStats) -> Finding {
    const CHECK: &str = "steal";
    let Some(since_boot) = after.steal.share() else {
        return Finding::unknown(CHECK, "/proc/stat has no times for the job's cores");
    };
    let (share, when) = match after.steal.since(before.steal).share() {
        Some(now) if now > since_boot.max(HARMFUL_BRIEF_STEAL) => (now, "just now"),
        _ => (since_boot, "since boot"),
    };
    let evidence = format!("a hypervisor took {:.1}% of the cores' busy time {when}", share * 100.0);
    if share < HARMFUL_SHARE {
        return Finding::ok(CHECK, if share > 0.0 { &evidence } else { "none since boot" });
    }
    Finding::warning(CHECK, evidence, "move to a machine with dedicated cores, not a shared or burstable one")
}

#[cfg(test)]
mod tests {
    use super::super::finding::Verdict;
    use super::*;

    fn stats(allowed: &str, network: u64, stolen: u64) -> CpuStats {
        let table = format!(
            "      CPU0 CPU2 CPU3\n 11: {network} {network} {network} GICv3 27 Level arch_timer\n\
             45: 7 {network} 0 PCI-MSI 524288-edge mlx5_comp0\nLOC: {network} 0 0 Local timer\nERR: 0"
        );
        let stat =
            format!("cpu 1 1 1 1 1 1 1 999\ncpu0 900 0 0 5000 0 0 0 0\ncpu2 900 0 0 5000 0 0 0 {stolen} 0 0");
        let status = format!("Cpus_allowed_list:\t{allowed}");
        let (host, _folder) = Host::fixture(&[
            ("proc/interrupts", &table),
            ("proc/stat", &stat),
            ("proc/self/status", &status),
        ]);
        CpuStats::read(&host)
    }

    #[test]
    fn a_busy_interrupt_is_named_and_its_core_avoided() {
        let on = |allowed| interrupts(&stats(allowed, 100, 0), &stats(allowed, 10_100, 0), 0.5);
        assert_eq!(on("0-3").evidence, "20,000 a second on core 2, led by mlx5_comp0 (IRQ 45)");
        assert_eq!(on("0-3").remedy, ["taskset -c 0,3 COMMAND"]);
        assert!(on("2").remedy[0].contains("/proc/irq/45/smp_affinity_list"));
        assert_eq!(on("0,3").verdict, Verdict::Ok);
    }

    #[test]
    fn steal_is_a_share_of_the_busy_time_of_the_jobs_cores() {
        let on = |allowed, later| steal(&stats(allowed, 0, 100), &stats(allowed, 0, later));
        assert!(on("2", 100).evidence.ends_with("10.0% of the cores' busy time since boot"));
        assert!(on("2", 300).evidence.ends_with("100.0% of the cores' busy time just now"));
        assert_eq!((on("0", 300).verdict, on("7", 300).verdict), (Verdict::Ok, Verdict::Unknown));
    }
}
