//! Forks, standard error, and a few calls that belong nowhere else.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Changes only while a child has one thread, so relaxed access is enough.
static FORKS: AtomicU32 = AtomicU32::new(0);
/// 0 until it is needed. Asking is a system call.
static PID: AtomicU32 = AtomicU32::new(0);

/// Has the C library call these around every `fork`.
pub fn at_fork(prepare: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
}

/// How many forks lie between the first process and this one.
#[inline]
pub fn forks() -> u32 {
    FORKS.load(Relaxed)
}

/// Async-signal-safe.
pub(crate) fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
    PID.store(0, Relaxed);
}

pub fn is_main_thread(tid: u32) -> bool {
    if PID.load(Relaxed) == 0 {
        PID.store(std::process::id(), Relaxed);
    }
    tid == PID.load(Relaxed)
}

/// Writes to standard error without Rust's lock, which a thread that a fork left behind may hold.
///
/// It leaves alone a pipe that is full or has no reader, which would block or raise SIGPIPE, and a descriptor
/// that closes on `exec`: that is no standard stream, but a file of the job's that got the number.
pub fn write_to_stderr(text: &str) {
    const TIMEOUT_MS: libc::c_int = 100;
    let mut stream = libc::pollfd { fd: libc::STDERR_FILENO, events: libc::POLLOUT, revents: 0 };
    // SAFETY: `fcntl` only asks, `poll` is given one entry, and `write` the bytes of one live string.
    unsafe {
        if libc::fcntl(stream.fd, libc::F_GETFD) == 0
            && libc::poll(&raw mut stream, 1, TIMEOUT_MS) == 1
            && stream.revents == libc::POLLOUT
        {
            libc::write(stream.fd, text.as_ptr().cast(), text.len());
        }
    }
}

/// Makes a network file system ask its server about `path`, so that the next `stat` is not a cached one.
pub fn revalidate(path: &Path) {
    const AT_STATX_FORCE_SYNC: libc::c_int = 0x2000;
    const STATX_BASIC_STATS: libc::c_uint = 0x7ff;
    let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return };
    let mut result = [0u64; 32];
    let (folder, flags) = (libc::AT_FDCWD, AT_STATX_FORCE_SYNC);
    // SAFETY: the path ends in NUL, and `result` has the 256 bytes of a `struct statx`.
    unsafe {
        libc::syscall(libc::SYS_statx, folder, path.as_ptr(), flags, STATX_BASIC_STATS, result.as_mut_ptr())
    };
}

/// The name that the kernel has for this thread, as `top` shows it.
pub fn kernel_thread_name() -> String {
    nix::sys::prctl::get_name().map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}
