//! The CPU quotas of the process's cgroup and of those above it, v1 or v2, and the time that they held it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};

use super::cgroup::{locate, read_membership};
use crate::clock::raw_ns;
use crate::problem::Problem;
use crate::sys::descriptor::Descriptor;
use crate::sys::kernel_file::KernelFile;

/// How often the poll looks whether the process has another cgroup or quota.
const CHECK_EVERY_NS: u64 = 100_000_000;
/// A thread that waited this long for a core looks at once.
const LONG_WAIT_NS: u64 = 20_000_000;
/// Shorter waits for a core are not worth reading the throttled time for.
const NOTABLE_WAIT_NS: u64 = 200_000;
/// Past this, the sampler has been asleep. Older throttling must then be read before it can pass for a call's.
const STALE_NS: u64 = 50_000_000;

/// The tightest quota that applies to the process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub folder: PathBuf,
    /// 1 or 2.
    pub cgroup_version: u8,
    pub quota_us: u64,
    pub period_us: u64,
}

impl Quota {
    pub fn millicores(&self) -> u32 {
        u32::try_from(self.quota_us.saturating_mul(1000) / self.period_us.max(1)).unwrap_or(u32::MAX)
    }

    fn read(folder: &Path, cgroup_version: u8) -> Option<Self> {
        let read = |name| fs::read_to_string(folder.join(name)).ok();
        let period = if cgroup_version == 1 { read("cpu.cfs_period_us")? } else { String::new() };
        let text = read(limit_name(cgroup_version))? + " " + &period;
        let mut numbers = text.split_ascii_whitespace().map(|number| number.parse().ok());
        let (quota_us, period_us) = (numbers.next()??, numbers.next()??);
        Some(Self { folder: folder.into(), cgroup_version, quota_us, period_us })
    }
}

/// The file whose first word is the quota, or `-1` or `max` where there is none.
fn limit_name(cgroup_version: u8) -> &'static str {
    if cgroup_version == 1 { "cpu.cfs_quota_us" } else { "cpu.max" }
}

/// The atomics only ever grow and are measurements, so relaxed access is enough.
pub struct Throttling {
    process_folder: PathBuf,
    cgroups: RwLock<Cgroups>,
    total_ns: AtomicU64,
    checked_at_ns: AtomicU64,
    /// When the total was last brought up to date, or the poll found that it need not be.
    polled_at_ns: AtomicU64,
}

#[derive(Default)]
struct Cgroups {
    membership_file: Option<KernelFile>,
    membership: String,
    version: u8,
    /// Those that can have a quota, even if they have none now.
    levels: Vec<Level>,
    problem: Option<Problem>,
    short_of_descriptors: bool,
    /// Each read of v2's `cpu.stat` gathers statistics under a lock that the whole host shares.
    is_dear_to_read: bool,
}

struct Level {
    folder: PathBuf,
    limit: KernelFile,
    has_quota: bool,
    /// Only where there is a quota, whose time no other level's file includes.
    stat: Option<KernelFile>,
    throttled_ns: AtomicU64,
}

impl Throttling {
    /// `process_folder` is `/proc/self`.
    pub fn find(process_folder: PathBuf) -> Self {
        let cgroups = Cgroups::find(&process_folder).into();
        let [checked_at_ns, polled_at_ns] = [raw_ns(); 2].map(Into::into);
        Self { process_folder, cgroups, total_ns: 0.into(), checked_at_ns, polled_at_ns }
    }

    /// The time for which the process has been held so far, summed over its cores.
    pub fn total_ns(&self) -> u64 {
        self.total_ns.load(Relaxed)
    }

    /// Why throttling cannot be seen.
    pub fn problem(&self) -> Option<Problem> {
        self.cgroups.read().ok()?.problem.clone()
    }

    pub fn quota(&self) -> Option<Quota> {
        let cgroups = self.cgroups.try_read().ok()?;
        let quotas = cgroups.levels.iter().filter_map(|level| Quota::read(&level.folder, cgroups.version));
        quotas.min_by_key(Quota::millicores)
    }

    pub fn poll(&self, now_ns: u64) {
        self.polled_at_ns.fetch_max(now_ns, Relaxed);
        let check = self.check_is_due(now_ns);
        if check || self.cgroups.read().is_ok_and(|cgroups| !cgroups.is_dear_to_read) {
            self.update(now_ns, check);
        }
    }

    /// Brings the total up to date, as far as that is worth it for a thread that has just waited so long for a core.
    #[inline]
    pub fn look(&self, now_ns: u64, waited_ns: u64) {
        if waited_ns >= NOTABLE_WAIT_NS || now_ns > self.polled_at_ns.load(Relaxed) + STALE_NS {
            self.polled_at_ns.fetch_max(now_ns, Relaxed);
            self.update(now_ns, waited_ns >= LONG_WAIT_NS || self.check_is_due(now_ns));
        }
    }

    fn check_is_due(&self, now_ns: u64) -> bool {
        now_ns > self.checked_at_ns.load(Relaxed) + CHECK_EVERY_NS
    }

    fn update(&self, now_ns: u64, check_membership: bool) {
        let cgroups = self.cgroups.read().unwrap_or_else(PoisonError::into_inner);
        let all_open = cgroups.levels.iter().all(|level| {
            let Some(stat) = &level.stat else { return true };
            let Some(throttled_ns) = read_throttled_ns(stat) else { return false };
            let before_ns = level.throttled_ns.fetch_max(throttled_ns, Relaxed);
            self.total_ns.fetch_add(throttled_ns.saturating_sub(before_ns), Relaxed);
            true
        });
        if all_open && !check_membership {
            return;
        }
        let unchecked_ns = now_ns.saturating_sub(self.checked_at_ns.fetch_max(now_ns, Relaxed));
        if all_open && !cgroups.is_outdated() {
            return;
        }
        drop(cgroups);
        let found = Cgroups::find(&self.process_folder);
        let mut cgroups = self.cgroups.write().unwrap_or_else(PoisonError::into_inner);
        for level in &found.levels {
            // A new cgroup or quota can have held it only since the last check.
            let known = cgroups.levels.iter().find(|old| old.folder == level.folder);
            let known_ns = known.map_or(0, |old| old.throttled_ns.load(Relaxed));
            let new_ns = level.throttled_ns.fetch_max(known_ns, Relaxed).saturating_sub(known_ns);
            self.total_ns.fetch_add(new_ns.min(unchecked_ns), Relaxed);
        }
        *cgroups = found;
    }
}

impl Cgroups {
    fn find(process_folder: &Path) -> Self {
        let membership_file = KernelFile::open(process_folder.join("cgroup")).ok();
        let membership = membership_file.as_ref().and_then(read_membership).unwrap_or_default();
        let mounts = fs::read(process_folder.join("mountinfo")).unwrap_or_default();
        let mut cgroups = Self { membership_file, ..Self::default() };
        match locate(&membership, &String::from_utf8_lossy(&mounts)) {
            Some((version, mount, folder)) => {
                let folders = folder.ancestors().take_while(|folder| folder.starts_with(&mount));
                cgroups.levels = folders.filter_map(|folder| Level::open(folder, version)).collect();
                cgroups.version = version;
                cgroups.open_stats();
            }
            None => {
                cgroups.problem = Some(Problem::new(
                    "the process's cgroup is not visible, so time held by a CPU quota reads as preempted",
                    "mount /sys/fs/cgroup, read-only if you like",
                ));
            }
        }
        if Descriptor::available() == 0 {
            (cgroups.short_of_descriptors, cgroups.problem) = (true, Some(Problem::no_descriptors()));
        }
        Self { membership, ..cgroups }
    }

    fn open_stats(&mut self) {
        for level in self.levels.iter_mut().filter(|level| level.has_quota) {
            // This file, of Linux 6.6, is cheap, and includes the time held by the levels above.
            if self.version == 2 && level.open_stat("cpu.stat.local").is_some() {
                return;
            }
            self.is_dear_to_read |= level.open_stat("cpu.stat").is_some() && self.version == 2;
        }
    }

    fn is_outdated(&self) -> bool {
        let has_moved = |file| read_membership(file).as_ref() != Some(&self.membership);
        if self.short_of_descriptors {
            Descriptor::available() > 0
        } else {
            self.membership_file.as_ref().is_some_and(has_moved)
                || self.levels.iter().any(|level| has_quota(&level.limit) != Some(level.has_quota))
        }
    }
}

impl Level {
    fn open(folder: &Path, cgroup_version: u8) -> Option<Self> {
        // The root of a v1 hierarchy has the files, but takes no quota.
        if folder.join("release_agent").exists() {
            return None;
        }
        let limit = KernelFile::open(folder.join(limit_name(cgroup_version))).ok()?;
        let (folder, has_quota) = (folder.into(), has_quota(&limit)?);
        Some(Self { folder, limit, has_quota, stat: None, throttled_ns: 0.into() })
    }

    fn open_stat(&mut self, name: &str) -> Option<()> {
        let stat = KernelFile::open(self.folder.join(name)).ok()?;
        (self.throttled_ns, self.stat) = (read_throttled_ns(&stat)?.into(), Some(stat));
        Some(())
    }
}

fn has_quota(limit: &KernelFile) -> Option<bool> {
    Some(limit.read(&mut [0; 64])?.first()?.is_ascii_digit())
}

fn read_throttled_ns(stat: &KernelFile) -> Option<u64> {
    stat.read_text(&mut [0; 1024])?.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", ns) => ns.parse().ok(),
        ("throttled_usec", us) => us.parse::<u64>().ok()?.checked_mul(1000),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixture(tempfile::TempDir);

    impl Fixture {
        fn new(membership: &str, root: &str, source: &str) -> Self {
            let fixture = Self(tempfile::tempdir().unwrap());
            let point = fixture.0.path().join("cg fs").display().to_string().replace(' ', "\\040");
            fixture.write("cgroup", membership);
            fixture.write(
                "mountinfo",
                &format!("1 0 8:1 / / rw - ext4 /dev/sda rw\n9 1 0:9 {root} {point} ro - {source}\n"),
            );
            fixture
        }

        fn write(&self, path: &str, text: &str) {
            let path = self.0.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }

        fn write_v2(&self, cgroup: &str, max: &str, throttled_us: u64) {
            self.write(&format!("cg fs/{cgroup}/cpu.max"), max);
            let stat = format!("usage_usec 9\nnr_periods 7\nnr_throttled 3\nthrottled_usec {throttled_us}\n");
            self.write(&format!("cg fs/{cgroup}/cpu.stat"), &stat);
        }

        fn find(&self) -> Throttling {
            Throttling::find(self.0.path().into())
        }
    }

    #[test]
    fn v2_counts_a_quota_further_up_from_now_on() {
        let fixture = Fixture::new("0::/pod/job\n", "/", "cgroup2 cgroup2 rw");
        fixture.write_v2("pod", "150000 100000\n", 5_000);
        fixture.write_v2("pod/job", "max 100000\n", 0);
        let throttling = fixture.find();
        fixture.write_v2("pod", "150000 100000\n", 85_000);
        throttling.look(0, NOTABLE_WAIT_NS);
        assert_eq!((throttling.total_ns(), throttling.problem()), (80_000_000, None));
        assert_eq!(
            throttling.quota().map(|quota| (quota.millicores(), quota.cgroup_version)),
            Some((1500, 2))
        );
    }

    #[test]
    fn v1_is_found_in_a_container_that_sees_only_its_branch() {
        let membership = "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/\n";
        let fixture = Fixture::new(membership, "/docker/abc", "cgroup cgroup rw,cpu,cpuacct");
        fixture.write("cg fs/cpu.cfs_quota_us", "25000\n");
        fixture.write("cg fs/cpu.cfs_period_us", "100000\n");
        fixture.write("cg fs/cpu.stat", "nr_periods 1\nthrottled_time 10\n");
        let throttling = fixture.find();
        fixture.write("cg fs/cpu.stat", "nr_periods 2\nthrottled_time 75000010\n");
        throttling.poll(0);
        assert_eq!((throttling.total_ns(), throttling.quota().unwrap().millicores()), (75_000_000, 250));
        fixture.write("cg fs/cpu.cfs_quota_us", "-1\n");
        assert_eq!(throttling.quota(), None);
    }

    #[test]
    fn a_move_to_another_cgroup_is_followed_without_its_past() {
        let fixture = Fixture::new("0::/a\n", "/", "cgroup2 cgroup2 rw");
        fixture.write_v2("a", "max 100000\n", 0);
        fixture.write_v2("b", "50000 100000\n", 9_000_000);
        let throttling = fixture.find();
        fixture.write("cgroup", "0::/b\n");
        throttling.look(throttling.checked_at_ns.load(Relaxed) + 60_000_000, 50_000_000);
        assert_eq!((throttling.total_ns(), throttling.quota().unwrap().millicores()), (60_000_000, 500));
    }

    #[test]
    fn v2_reads_the_cheap_file_where_there_is_one_and_nothing_without_a_quota() {
        let fixture = Fixture::new("0::/pod/job\n", "/", "cgroup2 cgroup2 rw");
        fixture.write_v2("pod", "max 100000\n", 0);
        fixture.write_v2("pod/job", "max 100000\n", 0);
        let throttling = fixture.find();
        let open_stats = || throttling.cgroups.read().unwrap().levels.iter().flat_map(|it| &it.stat).count();
        assert_eq!(open_stats(), 0);
        fixture.write_v2("pod", "150000 100000\n", 70_000);
        fixture.write_v2("pod/job", "50000 100000\n", 20_000);
        fixture.write("cg fs/pod/job/cpu.stat.local", "throttled_usec 80000\n");
        throttling.poll(raw_ns() + 2 * CHECK_EVERY_NS);
        assert_eq!((open_stats(), throttling.total_ns()), (1, 80_000_000));
    }

    #[test]
    fn a_cgroup_that_is_not_mounted_is_a_stated_problem() {
        let throttling = Fixture::new("0::/job\n", "/", "tmpfs tmpfs rw").find();
        assert!(throttling.problem().unwrap().to_string().contains("mount /sys/fs/cgroup"));
    }
}
