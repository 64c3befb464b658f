//! A kernel and a sysfs for the tests of what this host's own cannot show.

use std::fs;
use std::io;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};

use perf_event_open_sys::bindings as abi;

use super::pmus::{self, Pmu};
use crate::sys::perf::{Code, Counter, Kernel, Linux, Modes, Request};
use crate::sys::perf_page::CounterPage;

/// The type of the first unit that [`sysfs`] makes.
pub const FIRST_PMU: u32 = 8;

pub fn sysfs(core_pmus: &[&str]) -> (tempfile::TempDir, Vec<Pmu>) {
    let folder = tempfile::tempdir().unwrap();
    for (pmu_type, name) in (FIRST_PMU..).zip(core_pmus) {
        let files = [
            ("type", &*format!("{pmu_type}\n")),
            ("cpus", "0\n"),
            ("format/event", "config:0-7,32-35\n"),
            ("format/umask", "config:8-15\n"),
            ("format/long", "config1:0\n"),
            ("events/l2d_cache_refill", "event=0x0017\n"),
        ];
        for (file, text) in files {
            let path = folder.path().join(name).join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
    let pmus = pmus::list(folder.path());
    (folder, pmus)
}

/// The real kernel, as a less privileged user meets it.
pub struct Restricted {
    pub allows_user_mode: bool,
}

impl Kernel for Restricted {
    fn open(&self, request: &Request, leader: Option<&dyn Counter>) -> io::Result<Box<dyn Counter>> {
        match self.allows_user_mode && request.modes == Modes::User {
            true => Linux.open(request, leader),
            false => Err(io::Error::from_raw_os_error(libc::EACCES)),
        }
    }
}

/// The real kernel, as it was before counters could follow new threads.
pub struct BeforeLinux513;

impl Kernel for BeforeLinux513 {
    fn open(&self, request: &Request, leader: Option<&dyn Counter>) -> io::Result<Box<dyn Counter>> {
        match request.target.with_new_threads {
            true => Err(io::Error::from_raw_os_error(libc::EINVAL)),
            false => Linux.open(request, leader),
        }
    }
}

/// A CPU whose generic hardware event number `n` counts `n + 1` in each nanosecond. It has no cache events.
#[derive(Clone)]
pub struct FakeCpu {
    /// The largest group that the kernel accepts.
    counters: usize,
    state: Arc<Mutex<FakeState>>,
}

#[derive(Default)]
struct FakeState {
    /// Counters that something else holds.
    taken: usize,
    groups: Vec<FakeGroup>,
}

#[derive(Default)]
struct FakeGroup {
    members: Vec<Code>,
    enabled_ns: u64,
    running_ns: u64,
    closed: bool,
}

impl FakeCpu {
    pub fn new(counters: usize, taken: usize) -> Self {
        Self { counters, state: Arc::new(Mutex::new(FakeState { taken, groups: Vec::new() })) }
    }

    pub fn take_counters(&self, taken: usize) {
        self.state.lock().unwrap().taken = taken;
    }

    /// The thread runs on a core of the unit `pmu`. Groups that do not fit together take turns.
    pub fn run(&self, pmu: u32, ns: u64) {
        let mut state = self.state.lock().unwrap();
        let free = self.counters - state.taken;
        let fits = |group: &FakeGroup| {
            let unit = (group.members[0].config[0] >> 32) as u32;
            !group.closed && group.members.len() <= free && (unit == 0 || unit == pmu)
        };
        let fitting = || state.groups.iter().filter(|group| fits(group));
        let turns = if fitting().map(|group| group.members.len()).sum::<usize>() > free {
            fitting().count()
        } else {
            1
        };
        for group in &mut state.groups {
            group.enabled_ns += ns;
            group.running_ns += if fits(group) { ns / turns as u64 } else { 0 };
        }
    }
}

impl Kernel for FakeCpu {
    fn open(&self, request: &Request, leader: Option<&dyn Counter>) -> io::Result<Box<dyn Counter>> {
        match request.code.pmu_type {
            abi::PERF_TYPE_HARDWARE => {}
            abi::PERF_TYPE_SOFTWARE => return Linux.open(request, leader),
            _ => return Err(io::Error::from_raw_os_error(libc::ENOENT)),
        }
        let groups = &mut self.state.lock().unwrap().groups;
        let group =
            leader.map_or(Ok(groups.len()), |leader| leader.number().map(|number| number as usize))?;
        groups.resize_with(groups.len().max(group + 1), FakeGroup::default);
        if groups[group].members.len() == self.counters {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        groups[group].members.push(request.code);
        Ok(Box::new(FakeCounter { cpu: self.clone(), group }))
    }
}

struct FakeCounter {
    cpu: FakeCpu,
    group: usize,
}

impl Counter for FakeCounter {
    fn number(&self) -> io::Result<RawFd> {
        Ok(self.group as RawFd)
    }

    fn enable_group(&self) -> io::Result<()> {
        self.cpu.run(FIRST_PMU, 100);
        Ok(())
    }

    fn read_group(&self, words: &mut [u64]) -> io::Result<()> {
        let group = &self.cpu.state.lock().unwrap().groups[self.group];
        let counts =
            group.members.iter().map(|code| (u64::from(code.config[0] as u32) + 1) * group.running_ns);
        let header = [group.members.len() as u64, group.enabled_ns, group.running_ns];
        words.copy_from_slice(&header.into_iter().chain(counts).collect::<Vec<_>>());
        Ok(())
    }

    fn map(&self) -> Option<CounterPage> {
        None
    }
}

impl Drop for FakeCounter {
    fn drop(&mut self) {
        self.cpu.state.lock().unwrap().groups[self.group].closed = true;
    }
}
