//! Reads what a hypervisor took from the process's cores. No thread can see that in its own times.

use log_format::steal::Steal;
use nix::unistd::Pid;

use crate::sys::affinity::allowed_cores;
use crate::sys::kernel_file::KernelFile;
use crate::sys::time::tick_ns;

/// On a large host, the kernel takes milliseconds to write `/proc/stat`.
const READ_EVERY_NS: u64 = 1_000_000_000;

/// Sums the text of `/proc/stat` over some cores.
pub fn since_boot(stat: &str, has_core: impl Fn(usize) -> bool) -> Steal {
    let mut sum = Steal::default();
    let Some(tick_ns) = tick_ns() else { return sum };
    for line in stat.lines() {
        let mut words = line.split_whitespace();
        if words.next().and_then(|name| name.strip_prefix("cpu")?.parse().ok()).is_some_and(&has_core)
            && let [user, nice, system, _idle, _iowait, irq, softirq, steal, ..] =
                words.map_while(|word| word.parse().ok()).collect::<Vec<u64>>()[..]
        {
            sum.busy_ns += (user + nice + system + irq + softirq + steal) * tick_ns;
            sum.stolen_ns += steal * tick_ns;
        }
    }
    sum
}

pub(crate) struct StealWatch {
    cores: Vec<usize>,
    at_start: Steal,
    read_at_ns: u64,
}

impl StealWatch {
    /// `None` where nothing was stolen since boot, as on a host with no hypervisor.
    pub fn start(now_ns: u64) -> Option<Self> {
        let cores = allowed_cores(Pid::this())?;
        let at_start = read(&cores).filter(|steal| steal.stolen_ns > 0)?;
        Some(Self { cores, at_start, read_at_ns: now_ns })
    }

    /// What was stolen since the start, if anything, and if it is time to look.
    pub fn look(&mut self, now_ns: u64, is_last: bool) -> Option<Steal> {
        if !is_last && now_ns < self.read_at_ns + READ_EVERY_NS {
            return None;
        }
        self.read_at_ns = now_ns;
        Some(read(&self.cores)?.since(self.at_start)).filter(|steal| steal.stolen_ns > 0)
    }
}

fn read(cores: &[usize]) -> Option<Steal> {
    let stat = KernelFile::open("/proc/stat").ok()?.read_all()?;
    Some(since_boot(&String::from_utf8_lossy(&stat), |core| cores.contains(&core)))
}
