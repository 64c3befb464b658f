//! `perf_event_open` and the calls on its descriptors, behind a seam that tests replace.

use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use perf_event_open_sys::bindings::{self as abi, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use super::descriptor::Descriptor;
use super::perf_page::{CounterPage, Ring};

/// An event as the kernel knows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code {
    pub pmu_type: u32,
    /// `config` to `config3`.
    pub config: [u64; 4],
}

impl Code {
    pub const fn new(pmu_type: u32, config: u64) -> Self {
        Self { pmu_type, config: [config, 0, 0, 0] }
    }

    pub const fn software(config: u32) -> Self {
        Self::new(abi::PERF_TYPE_SOFTWARE, config as u64)
    }
}

/// In which of the CPU's modes an event counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Modes {
    User,
    Kernel,
    Both,
}

/// Whose events are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// 0 is the calling thread, and -1 every thread.
    pub tid: i32,
    /// -1 is any CPU.
    pub cpu: i32,
    /// The threads that it starts count too. Linux 5.13 has this.
    pub with_new_threads: bool,
}

impl Target {
    pub const CALLER: Self = Self::thread(0);

    pub const fn thread(tid: i32) -> Self {
        Self { tid, cpu: -1, with_new_threads: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub code: Code,
    pub modes: Modes,
    pub target: Target,
}

impl Request {
    fn attributes(&self) -> perf_event_attr {
        let size = size_of::<perf_event_attr>() as u32;
        let mut attr = perf_event_attr { size, type_: self.code.pmu_type, ..Default::default() };
        [attr.config, attr.__bindgen_anon_3.config1, attr.__bindgen_anon_4.config2, attr.config3] =
            self.code.config;
        attr.set_exclude_user((self.modes == Modes::Kernel).into());
        attr.set_exclude_kernel((self.modes == Modes::User).into());
        attr.set_exclude_hv((self.modes != Modes::Both).into());
        attr.set_inherit(self.target.with_new_threads.into());
        attr.set_inherit_thread(self.target.with_new_threads.into());
        attr
    }
}

pub trait Kernel: Send + Sync {
    /// Opens a counter. With no `leader` it leads a new group, which counts once it is enabled.
    fn open(&self, request: &Request, leader: Option<&dyn Counter>) -> io::Result<Box<dyn Counter>>;
}

pub trait Counter: Send + Sync {
    fn number(&self) -> io::Result<RawFd>;

    fn enable_group(&self) -> io::Result<()>;

    /// Fills `words` with the number of members, the times enabled and running, and each member's count.
    fn read_group(&self, words: &mut [u64]) -> io::Result<()>;

    /// The page through which the counted thread can read the count, if this host lets it.
    fn map(&self) -> Option<CounterPage>;
}

pub struct Linux;

impl Kernel for Linux {
    fn open(&self, request: &Request, leader: Option<&dyn Counter>) -> io::Result<Box<dyn Counter>> {
        let mut attr = request.attributes();
        attr.read_format = u64::from(
            abi::PERF_FORMAT_GROUP
                | abi::PERF_FORMAT_TOTAL_TIME_ENABLED
                | abi::PERF_FORMAT_TOTAL_TIME_RUNNING,
        );
        attr.set_disabled(leader.is_none().into());
        let fd = open(attr, request.target, leader.map_or(Ok(-1), Counter::number)?)?;
        Ok(Box::new(Descriptor::adopt(fd)?))
    }
}

impl Counter for Descriptor {
    fn number(&self) -> io::Result<RawFd> {
        self.get().map(AsRawFd::as_raw_fd).ok_or_else(closed)
    }

    fn enable_group(&self) -> io::Result<()> {
        // SAFETY: the descriptor is a perf event's, and this command takes an integer.
        check(unsafe { ioctls::ENABLE(self.number()?, abi::PERF_IOC_FLAG_GROUP) }).map(drop)
    }

    fn read_group(&self, words: &mut [u64]) -> io::Result<()> {
        // SAFETY: the bytes are exactly those of `words`, and any bytes make a valid `u64`.
        let bytes = unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), size_of_val(words)) };
        // A group reads short once the job has closed one of its members.
        if self.get().ok_or_else(closed)?.read(bytes)? == bytes.len() { Ok(()) } else { Err(closed()) }
    }

    fn map(&self) -> Option<CounterPage> {
        CounterPage::map(self.get()?)
    }
}

/// Moves a ring's head at the calling thread's next page fault, and then costs nothing until it is armed again.
pub struct FaultTrigger(Descriptor);

impl FaultTrigger {
    pub fn arm(&self) -> bool {
        // SAFETY: the descriptor is a perf event's, and this command takes an integer.
        self.0.number().is_ok_and(|number| unsafe { ioctls::REFRESH(number, 1) } == 0)
    }

    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }
}

/// Opens a ring in which the kernel notes each switch of the calling thread, with its raw time and its core.
/// The mapping keeps the event alive, so only the trigger holds a descriptor.
pub fn open_switch_ring(modes: Modes, with_trigger: bool) -> io::Result<(Ring, Option<FaultTrigger>)> {
    let attributes = |config| {
        let mut attr = Request { code: Code::software(config), modes, target: Target::CALLER }.attributes();
        attr.sample_type = u64::from(abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_CPU);
        attr.set_sample_id_all(1);
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC_RAW;
        attr
    };
    let mut attr = attributes(abi::PERF_COUNT_SW_DUMMY);
    attr.set_context_switch(1);
    let switches = open(attr, Target::CALLER, -1)?;
    let ring = Ring::map(&switches)?;
    if !with_trigger {
        return Ok((ring, None));
    }

    let mut attr = attributes(abi::PERF_COUNT_SW_PAGE_FAULTS);
    attr.__bindgen_anon_1.sample_period = 1;
    attr.set_disabled(1);
    let trigger = open(attr, Target::CALLER, -1).and_then(|faults| {
        // SAFETY: both descriptors are perf events', and this command takes a descriptor.
        check(unsafe { ioctls::SET_OUTPUT(faults.as_raw_fd(), switches.as_raw_fd()) })?;
        Descriptor::adopt(faults).map(FaultTrigger)
    });
    Ok((ring, trigger.ok()))
}

fn open(mut attr: perf_event_attr, target: Target, leader: RawFd) -> io::Result<OwnedFd> {
    if Descriptor::available() == 0 {
        return Err(io::Error::from_raw_os_error(libc::EMFILE));
    }
    let flags = abi::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: `attr` is a whole structure that gives its own size.
    let number = check(unsafe { perf_event_open(&mut attr, target.tid, target.cpu, leader, flags) })?;
    // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn closed() -> io::Error {
    io::Error::from_raw_os_error(libc::EBADF)
}
