//! Descriptors that stay safe in a job that closes them, reuses their numbers or forks.
//!
//! Each is moved far above the numbers that the job's next `open` would get, and its open file is marked.
//! Nothing is read, written or closed unless the mark is still there.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicUsize, fence};

use nix::sys::resource::{Resource, getrlimit};

const F_SETSIG: libc::c_int = 10;
const F_GETSIG: libc::c_int = 11;
/// The signal for asynchronous I/O belongs to the open file, and does nothing without `O_ASYNC`.
const MARK: libc::c_int = 61;
const LOWEST_WANTED: u64 = 768;
const NUMBERS: usize = 1 << 17;
/// Kept back from the allowance for the log, which must open however many threads there are.
const RESERVED: usize = 4;

/// For each number, the serial of the `Descriptor` that has it, or 0. An entry is set before its file is marked
/// and read after the mark is checked, so a mark never vouches for an older `Descriptor` with the same number.
/// The fences keep that order.
static HOLDERS: [AtomicU32; NUMBERS] = [const { AtomicU32::new(0) }; NUMBERS];
// Plain tallies. A race on `HELD` lets each thread take one descriptor too many.
static NEXT_SERIAL: AtomicU32 = AtomicU32::new(1);
static HIGHEST: AtomicI32 = AtomicI32::new(-1);
static HELD: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub struct Descriptor {
    file: ManuallyDrop<File>,
    serial: u32,
}

impl Descriptor {
    /// Takes over `fd`. Fails with `EMFILE` once funcmon holds a quarter of the descriptor limit.
    pub fn adopt(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        if Self::available() == 0 {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        Self::adopt_essential(fd)
    }

    /// Like [`Self::adopt`], but may use the part of the allowance that is kept back.
    pub fn adopt_essential(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let fd = move_up(fd.into());
        let number = fd.as_raw_fd();
        let holder = HOLDERS.get(number as usize).ok_or(io::Error::from_raw_os_error(libc::EMFILE))?;
        let serial = NEXT_SERIAL.fetch_add(2, Relaxed); // Odd, so never 0.
        if holder.swap(serial, Relaxed) == 0 {
            HELD.fetch_add(1, Relaxed);
        }
        HIGHEST.fetch_max(number, Relaxed);
        fence(Release);
        // SAFETY: `fd` is open, and this command takes an integer.
        if unsafe { libc::fcntl(number, F_SETSIG, MARK) } != 0 {
            let error = io::Error::last_os_error();
            release(number, serial);
            return Err(error);
        }
        Ok(Self { file: ManuallyDrop::new(fd.into()), serial })
    }

    /// How many more descriptors [`Self::adopt`] would take.
    pub fn available() -> usize {
        (soft_limit() as usize / 4).saturating_sub(HELD.load(Relaxed) + RESERVED)
    }

    /// The file, unless the job has closed it or this is a forked child. Costs one quick system call.
    pub fn get(&self) -> Option<&File> {
        let number = self.file.as_raw_fd();
        (is_marked(number) && HOLDERS[number as usize].load(Relaxed) == self.serial).then_some(&self.file)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        release(self.file.as_raw_fd(), self.serial);
    }
}

/// Closes every descriptor that a forked child inherited from funcmon. Async-signal-safe.
pub fn close_all() {
    for number in 0..=HIGHEST.load(Relaxed) {
        match HOLDERS[number as usize].load(Relaxed) {
            0 => {}
            serial => release(number, serial),
        }
    }
    HELD.store(0, Relaxed);
}

fn release(number: RawFd, serial: u32) {
    let marked = is_marked(number);
    if HOLDERS[number as usize].compare_exchange(serial, 0, Relaxed, Relaxed).is_ok() {
        HELD.fetch_sub(1, Relaxed);
        if marked {
            // SAFETY: the mark shows that the number is still ours, and its entry is gone, so it is closed once.
            unsafe { libc::close(number) };
        }
    }
}

fn is_marked(number: RawFd) -> bool {
    // SAFETY: this command only asks, and is harmless on a closed number or on the job's file.
    let marked = unsafe { libc::fcntl(number, F_GETSIG) == MARK };
    fence(Acquire);
    marked
}

fn move_up(fd: OwnedFd) -> OwnedFd {
    let lowest = (soft_limit() / 4 * 3).min(LOWEST_WANTED) as libc::c_int;
    // SAFETY: `fd` is open, and this command takes an integer.
    match unsafe { libc::fcntl(fd.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) } {
        -1 => fd,
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        moved => unsafe { OwnedFd::from_raw_fd(moved) },
    }
}

fn soft_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft.min(NUMBERS as u64))
}
