//! The system calls in which threads sleep, and which of their arguments say on what.

use super::objects::{Object, read_memory};

/// What `syscall` gives for a thread that entered the kernel in another way.
const NO_CALL: i64 = -1;
/// The size of an `fd_set`.
const SELECT_BYTES: usize = 128;

/// The numbers are positions among the arguments.
#[derive(Clone, Copy)]
enum Arguments {
    /// It waits for time to pass, or for another thread or process.
    None,
    /// It may wait for storage, but names no file.
    Unnamed,
    /// With the word that goes before the first argument, a descriptor.
    Descriptor(&'static str),
    /// It waits for whoever has locked the file, on any file system.
    Lock,
    Copy {
        from: usize,
        to: usize,
    },
    Path,
    /// A folder's descriptor, and a path that may start there.
    PathAt,
    Poll,
    Select,
    Wait4,
    WaitId,
}

/// Gives each architecture its own numbers.
macro_rules! table {
    ($number:expr, $($(#[$only:meta])? $($call:ident)+ => $arguments:expr,)+) => {{
        $($(#[$only])? {
            $(if $number == libc::$call {
                return Some((&stringify!($call)["SYS_".len()..], $arguments));
            })+
        })+
        None
    }};
}

fn look_up(number: i64) -> Option<(&'static str, Arguments)> {
    use Arguments as A;
    table! { number,
        SYS_futex SYS_clock_nanosleep SYS_nanosleep SYS_epoll_pwait SYS_epoll_pwait2 SYS_rt_sigtimedwait
        SYS_rt_sigsuspend SYS_restart_syscall SYS_semop SYS_semtimedop SYS_msgrcv SYS_msgsnd SYS_mq_timedreceive
        SYS_mq_timedsend SYS_getrandom SYS_io_uring_enter SYS_io_getevents => A::None,
        // By the time that `close` sleeps, its descriptor's number is free again.
        SYS_close SYS_mmap SYS_munmap SYS_mremap SYS_mprotect SYS_madvise SYS_msync SYS_mlock SYS_brk SYS_sync
        SYS_io_submit SYS_symlinkat SYS_clone SYS_clone3 => A::Unnamed,
        SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 => A::Descriptor("from"),
        SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_pwritev2 => A::Descriptor("to"),
        SYS_fsync SYS_fdatasync SYS_syncfs SYS_sync_file_range SYS_fallocate SYS_ftruncate SYS_fstat SYS_fstatfs
        SYS_getdents64 SYS_readahead SYS_fchmod SYS_fchown SYS_fgetxattr => A::Descriptor("of"),
        SYS_recvfrom SYS_recvmsg SYS_recvmmsg SYS_sendto SYS_sendmsg SYS_sendmmsg SYS_accept SYS_accept4
        SYS_connect SYS_ioctl SYS_lseek => A::Descriptor("on"),
        SYS_flock SYS_fcntl => A::Lock,
        SYS_sendfile => A::Copy { from: 1, to: 0 },
        SYS_copy_file_range SYS_splice => A::Copy { from: 0, to: 2 },
        SYS_statfs SYS_truncate SYS_chdir SYS_execve SYS_getxattr SYS_lgetxattr SYS_listxattr => A::Path,
        SYS_openat SYS_openat2 SYS_newfstatat SYS_statx SYS_faccessat SYS_faccessat2 SYS_readlinkat SYS_mkdirat
        SYS_unlinkat SYS_renameat SYS_renameat2 SYS_linkat SYS_fchmodat SYS_fchownat SYS_utimensat => A::PathAt,
        SYS_ppoll => A::Poll,
        SYS_pselect6 => A::Select,
        SYS_wait4 => A::Wait4,
        SYS_waitid => A::WaitId,
        #[cfg(target_arch = "x86_64")]
        SYS_open SYS_creat SYS_stat SYS_lstat SYS_access SYS_readlink SYS_mkdir SYS_rmdir SYS_unlink SYS_rename
        SYS_link SYS_chmod SYS_chown => A::Path,
        #[cfg(target_arch = "x86_64")]
        SYS_epoll_wait SYS_pause => A::None,
        #[cfg(target_arch = "x86_64")]
        SYS_vfork => A::Unnamed,
        #[cfg(target_arch = "x86_64")]
        SYS_poll => A::Poll,
        #[cfg(target_arch = "x86_64")]
        SYS_select => A::Select,
    }
}

pub struct SystemCall {
    number: i64,
    arguments: [usize; 6],
}

pub struct Call {
    pub name: String,
    /// Each with the word that goes before it.
    pub objects: Vec<(&'static str, Object)>,
    pub may_use_storage: bool,
}

impl SystemCall {
    /// From a thread's file `syscall`. `None` if that says `running`.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut words = std::str::from_utf8(line).ok()?.split_ascii_whitespace();
        let number = words.next()?.parse().ok()?;
        let mut next = || usize::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok();
        Some(Self { number, arguments: std::array::from_fn(|_| next().unwrap_or(0)) })
    }

    /// The address of the word that it waits on.
    pub fn futex(&self) -> Option<usize> {
        (self.number == libc::SYS_futex).then_some(self.arguments[0])
    }

    pub fn explain(&self, tid: u32) -> Call {
        let known = look_up(self.number);
        let name = match (self.number, known) {
            (NO_CALL, _) => "a page fault".into(),
            (libc::SYS_futex, _) => "futex (a lock, queue or event)".into(),
            (_, Some((name, _))) => name.into(),
            (number, None) => format!("system call {number}"),
        };
        let arguments = known.map_or(Arguments::Unnamed, |(_, arguments)| arguments);
        let [first, second, ..] = self.arguments;
        let descriptor =
            |word, at: usize| Some((word, Object::of_descriptor(tid, self.arguments[at] as i32)?));
        let path = |folder, address| Some(("of", Object::of_path(tid, folder, address)?));
        let (objects, may_use_storage) = match arguments {
            Arguments::None => ([None, None], false),
            Arguments::Unnamed => ([None, None], true),
            Arguments::Descriptor(word) => ([descriptor(word, 0), None], true),
            Arguments::Lock => ([descriptor("on", 0), None], false),
            Arguments::Copy { from, to } => ([descriptor("from", from), descriptor("to", to)], true),
            Arguments::Path => ([path(libc::AT_FDCWD, first), None], true),
            Arguments::PathAt => ([path(first as i32, second), None], true),
            Arguments::Poll => ([self.polled(tid).map(|object| ("on", object)), None], false),
            Arguments::Select => ([self.selected(tid).map(|object| ("on", object)), None], false),
            Arguments::Wait4 => ([Some(("for", Object::Child(first as i32))), None], false),
            Arguments::WaitId => {
                let pid = if first as libc::idtype_t == libc::P_PID { second as i32 } else { 0 };
                ([Some(("for", Object::Child(pid))), None], false)
            }
        };
        Call { name, objects: objects.into_iter().flatten().collect(), may_use_storage }
    }

    fn polled(&self, tid: u32) -> Option<Object> {
        let mut descriptor = [0; size_of::<i32>()];
        match self.arguments[1] as u32 {
            0 => None,
            1 if read_memory(self.arguments[0], &mut descriptor) => {
                Object::of_descriptor(tid, i32::from_ne_bytes(descriptor))
            }
            1 => None,
            count => Some(Object::Several(count)),
        }
    }

    fn selected(&self, tid: u32) -> Option<Object> {
        let limit = self.arguments[0] as u32 as usize;
        let mut all = [0u8; SELECT_BYTES];
        for address in self.arguments[1..4].iter().filter(|address| **address != 0 && limit > 0) {
            let mut set = [0; SELECT_BYTES];
            read_memory(*address, set.get_mut(..limit.div_ceil(8))?).then_some(())?;
            all.iter_mut().zip(set).for_each(|(all, byte)| *all |= byte);
        }
        let mut chosen = (0..limit.min(SELECT_BYTES * 8)).filter(|bit| all[bit / 8] >> (bit % 8) & 1 == 1);
        match (chosen.next()?, chosen.count()) {
            (only, 0) => Object::of_descriptor(tid, only as i32),
            (_, others) => Some(Object::Several(others as u32 + 1)),
        }
    }
}
