//! Where in the kernel another thread of this process sleeps, and on what.

use crate::sys::kernel_file::KernelFile;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sleep {
    pub is_for_storage: bool,
    /// The system call, with its file, pipe or peer's address.
    pub waiting_on: Option<String>,
}

/// It looks at one thread again and again, and opens its files when it first needs them. It never blocks.
pub struct SleepSite {
    tid: u32,
    stat: Option<KernelFile>,
}

impl SleepSite {
    pub fn new(tid: u32) -> Self {
        Self { tid, stat: None }
    }

    /// `None` if the thread runs, waits for a core or has ended.
    pub fn look(&mut self) -> Option<Sleep> {
        let letter = self.read_state().filter(|letter| *letter != b'R')?;
        Some(Sleep { is_for_storage: letter == b'D', waiting_on: None })
    }

    fn read_state(&mut self) -> Option<u8> {
        let read = |stat: &Option<KernelFile>| state(stat.as_ref()?.read(&mut [0; 64])?);
        read(&self.stat).or_else(|| {
            self.stat = KernelFile::of_thread(self.tid, "stat").ok();
            read(&self.stat)
        })
    }
}

/// The letter after the thread's name, which may hold any byte.
fn state(stat: &[u8]) -> Option<u8> {
    stat.get(memchr::memrchr(b')', stat)? + 2).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threads_name_cannot_pass_for_its_state() {
        assert_eq!(state(b"12 (a) D (\xff) S 1 12 12 0"), Some(b'S'));
        assert_eq!(state(b""), None);
    }
}
