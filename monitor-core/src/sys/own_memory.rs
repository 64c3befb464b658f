//! Copies this process's memory through the kernel, so that a stale address is an error and not a signal.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::descriptor::Descriptor;
use crate::problem::Problem;

/// The kernel's `IOV_MAX`.
const MAX_RANGES: usize = 1024;

/// It uses `process_vm_readv`, or else `/proc/self/mem`. A forked child must open its own.
///
/// A seccomp filter may answer a system call by killing the process, and cannot be asked whether it would. So a
/// thread that has any filter reads the file. The job may install one at any time, so each read asks.
#[derive(Debug)]
pub struct OwnMemory {
    pid: Pid,
    call_is_refused: bool,
    file: Option<Descriptor>,
}

impl OwnMemory {
    /// Fails if the calling thread can read in neither way.
    pub fn open() -> Result<Self, Problem> {
        static TRIAL: u8 = 0xa5;
        let mut memory = Self { pid: Pid::this(), call_is_refused: false, file: None };
        let mut copy = [0];
        if memory.read(&raw const TRIAL as usize, &mut copy) && copy == [TRIAL] {
            return Ok(memory);
        }
        if Descriptor::available() == 0 {
            return Err(Problem::no_descriptors());
        }
        let call = if is_filtered() { "is not risked under a seccomp filter" } else { "fails" };
        let file =
            open_file().err().map_or("cannot be read".into(), |error| format!("does not open: {error}"));
        Err(Problem::new(
            format!("process_vm_readv {call}, and /proc/self/mem {file}"),
            "mount /proc, and keep the process dumpable (PR_SET_DUMPABLE)",
        ))
    }

    /// Whether all of `buffer` was filled.
    pub fn read(&mut self, address: usize, buffer: &mut [u8]) -> bool {
        self.gather(&[(address, buffer.len())], buffer) == buffer.len()
    }

    /// Copies ranges, each an address and a length, one after the other into `buffer`, which must have room for
    /// them. It stops at the first byte that cannot be read, or after 1,024 ranges, and returns the bytes copied.
    pub fn gather(&mut self, ranges: &[(usize, usize)], buffer: &mut [u8]) -> usize {
        let ranges = &ranges[..ranges.len().min(MAX_RANGES)];
        if !self.call_is_refused && !is_filtered() {
            let remote = Vec::from_iter(ranges.iter().map(|&(base, len)| RemoteIoVec { base, len }));
            match process_vm_readv(self.pid, &mut [IoSliceMut::new(buffer)], &remote) {
                Ok(copied) => return copied,
                Err(Errno::EPERM | Errno::EACCES | Errno::ENOSYS | Errno::ESRCH) => {
                    self.call_is_refused = true
                }
                Err(_) => return 0,
            }
        }
        if let Some(file) = self.file.as_ref().and_then(Descriptor::get) {
            return gather_from(file, ranges, buffer);
        }
        // Not yet opened, or closed by the job.
        self.file = open_file().ok();
        self.file.as_ref().and_then(Descriptor::get).map_or(0, |file| gather_from(file, ranges, buffer))
    }
}

fn open_file() -> io::Result<Descriptor> {
    // A file that could not be kept would still take one of the job's numbers for a moment.
    if Descriptor::available() == 0 {
        return Err(Errno::EMFILE.into());
    }
    Descriptor::adopt(File::open("/proc/self/mem")?)
}

fn gather_from(file: &File, ranges: &[(usize, usize)], buffer: &mut [u8]) -> usize {
    let mut copied = 0;
    for &(address, length) in ranges {
        let part = buffer[copied..].get_mut(..length);
        let got = part.and_then(|part| file.read_at(part, address as u64).ok()).unwrap_or(0);
        copied += got;
        if got < length {
            break;
        }
    }
    copied
}

fn is_filtered() -> bool {
    // SAFETY: this option only asks, and takes no argument.
    match unsafe { libc::prctl(libc::PR_GET_SECCOMP) } {
        // A kernel without seccomp. Any other error is a filter's answer.
        -1 => Errno::last() != Errno::EINVAL,
        mode => mode != 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_copy_up_to_the_first_bad_address() {
        let text = *b"0123456789";
        let at = text.as_ptr() as usize;
        for call_is_refused in [false, true] {
            let mut memory = OwnMemory { call_is_refused, ..OwnMemory::open().unwrap() };
            let mut copy = [0; 8];
            assert_eq!(memory.gather(&[(at + 7, 3), (at, 2), (8, 1), (at, 2)], &mut copy), 5);
            assert_eq!(&copy[..5], b"78901");
            assert!(memory.read(at + 2, &mut copy) && &copy == b"23456789");
            for bad in [0, usize::MAX - 3, 1 << 62] {
                assert!(!memory.read(bad, &mut copy));
            }
        }
    }
}
