//! Threads, forks and standard error.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Has the C library call these around every `fork`.
pub fn at_fork(prepare: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the handlers are functions of this library, which is never unloaded.
    unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
}

/// Writes to standard error without Rust's lock, which a thread that a fork left behind may hold.
pub fn write_to_stderr(text: &str) {
    // SAFETY: the pointer and the length are those of one live string.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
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

/// Whether the kernel still lists this thread of the process. It does for a moment after a join.
pub fn has_thread(tid: u64) -> bool {
    // SAFETY: signal 0 only asks whether the thread exists.
    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid as libc::pid_t, 0) == 0 }
}
