//! Where in the kernel another thread of this process sleeps, and on what.
//!
//! All of it comes from `/proc` and the process's own memory. No file system of the job's is asked anything, since
//! it may be the one that does not answer.

mod calls;
mod objects;
mod storage;

use std::io::ErrorKind;
use std::ops::Range;

use log_format::record::limited;

use crate::sys::kernel_file::KernelFile;
use crate::sys::leaked::Leaked;
use crate::sys::usage::cpu_ns_of_thread;
use calls::{Call, SystemCall};
use objects::Object;
use storage::StorageJudge;

static GIL: Leaked<Range<usize>> = Leaked::empty();

/// Says where the GIL lies in memory, so that a wait for it is told from one for any other lock.
pub fn set_gil_memory(addresses: Range<usize>) {
    GIL.get_or_init(|| addresses);
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sleep {
    pub is_for_storage: bool,
    pub is_for_gil: bool,
    /// Its files could not be read. All that is known is that the thread has no core.
    pub is_guess: bool,
    /// The system call, with its file, pipe or peer's address.
    pub waiting_on: Option<String>,
}

/// It looks at one thread again and again, and opens its two files when it first needs them. It never blocks.
pub struct SleepSite {
    tid: u32,
    stat: Option<KernelFile>,
    /// `syscall`, or else `wchan`.
    site: Option<KernelFile>,
    is_syscall_denied: bool,
    /// With the thread's CPU time then. While that stays the same, it is the same sleep.
    last: Option<(u64, Sleep)>,
    storage: StorageJudge,
}

impl SleepSite {
    pub fn new(tid: u32) -> Self {
        Self {
            tid,
            stat: None,
            site: None,
            is_syscall_denied: false,
            last: None,
            storage: StorageJudge::default(),
        }
    }

    /// `None` if the thread runs, waits for a core or has ended.
    pub fn look(&mut self) -> Option<Sleep> {
        if self.is_syscall_denied {
            return self.look_without_syscall();
        }
        let (cpu_ns, mut buffer) = (cpu_ns_of_thread(self.tid), [0; 192]);
        let system_call = match read_kept(&mut self.site, self.tid, "syscall", &mut buffer) {
            Ok(line) => SystemCall::parse(line)?,
            Err(error) => {
                self.is_syscall_denied = matches!(error, ErrorKind::PermissionDenied | ErrorKind::NotFound);
                return self.look_without_syscall();
            }
        };
        if self.last.as_ref().is_none_or(|(at_ns, _)| *at_ns != cpu_ns) {
            self.last = self.examine(&system_call, cpu_ns).map(|sleep| (cpu_ns, sleep));
        }
        self.last.as_ref().map(|(_, sleep)| sleep.clone())
    }

    fn examine(&mut self, system_call: &SystemCall, cpu_ns: u64) -> Option<Sleep> {
        let is_for_gil = system_call.futex().zip(GIL.get()).is_some_and(|(word, gil)| gil.contains(&word));
        if is_for_gil {
            return Some(Sleep {
                is_for_gil,
                waiting_on: Some("futex (the GIL)".into()),
                ..Sleep::default()
            });
        }
        let Call { name, objects, may_use_storage } = system_call.explain(self.tid);
        // If the thread has gone on, its descriptor or its memory may stand for something else by now.
        let has_stood_still = objects.is_empty() || cpu_ns_of_thread(self.tid) == cpu_ns;
        let phrase = |(preposition, object): &(&str, Object)| format!(" {preposition} {object}");
        let text = name + &objects.iter().filter(|_| has_stood_still).map(phrase).collect::<String>();
        let objects = Vec::from_iter(objects.into_iter().map(|(_, object)| object));
        // `stat` is the dearest file, and most sleeps need not ask it.
        let is_for_storage = may_use_storage
            && (self.read_state().map_or(Some(false), is_uninterruptible)?
                || self.storage.judge(self.tid, objects));
        Some(Sleep { is_for_storage, waiting_on: Some(limited(&text).into_owned()), ..Sleep::default() })
    }

    fn look_without_syscall(&mut self) -> Option<Sleep> {
        let Some(state) = self.read_state() else {
            let [before_ns, after_ns] = [self.tid; 2].map(cpu_ns_of_thread);
            return (before_ns > 0 && before_ns == after_ns)
                .then(|| Sleep { is_guess: true, ..Sleep::default() });
        };
        let (is_uninterruptible, mut buffer) = (is_uninterruptible(state)?, [0; 128]);
        let wchan = self.is_syscall_denied.then(|| read_kept(&mut self.site, self.tid, "wchan", &mut buffer));
        let function = wchan.and_then(Result::ok).and_then(kernel_function);
        Some(Sleep {
            is_for_storage: is_uninterruptible
                || function.and_then(storage::by_kernel_function) == Some(true),
            waiting_on: function.map(|function| format!("{function} in the kernel")),
            ..Sleep::default()
        })
    }

    /// The letter for the thread's state.
    fn read_state(&mut self) -> Option<u8> {
        state(read_kept(&mut self.stat, self.tid, "stat", &mut [0; 64]).ok()?)
    }
}

/// `None` if the thread does not sleep.
fn is_uninterruptible(state: u8) -> Option<bool> {
    (!matches!(state, b'R' | b'Z' | b'X')).then_some(state == b'D')
}

/// Reads one of a thread's files, and opens it first if it is not open, or the job has closed it.
fn read_kept<'a>(
    kept: &mut Option<KernelFile>,
    tid: u32,
    name: &str,
    buffer: &'a mut [u8],
) -> Result<&'a [u8], ErrorKind> {
    if let Some(length) = kept.as_ref().and_then(|file| file.read(buffer)).map(<[u8]>::len) {
        return Ok(&buffer[..length]);
    }
    *kept = None;
    let file = KernelFile::of_thread(tid, name).map_err(|error| error.kind())?;
    // A security module may allow the `open` and refuse the `read`.
    let bytes = file.read(buffer).ok_or(ErrorKind::PermissionDenied)?;
    *kept = Some(file);
    Ok(bytes)
}

/// The letter after the thread's name, which may hold any byte.
fn state(stat: &[u8]) -> Option<u8> {
    stat.get(memchr::memrchr(b')', stat)? + 2).copied()
}

/// The name in `wchan`, without the compiler's suffix. A kernel that does not know it gives 0.
fn kernel_function(wchan: &[u8]) -> Option<&str> {
    std::str::from_utf8(wchan).ok()?.trim().split('.').next().filter(|name| !matches!(*name, "" | "0"))
}

#[cfg(test)]
mod tests;
