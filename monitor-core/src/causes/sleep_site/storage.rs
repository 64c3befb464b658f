//! Tells the waits for storage that are not in state `D`: FUSE sleeps in `S`, and Lustre in `S` or `I`.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::kernel_function;
use super::objects::Object;
use crate::clock::raw_ns;
use crate::sys::kernel_file::KernelFile;

/// With any subtype, such as `fuse.sshfs`.
const FILE_SYSTEMS: [&str; 4] = ["lustre", "fuse", "fuseblk", "virtiofs"];
/// How the names begin of the kernel's functions in which their clients sleep. Which one it is depends on inlining.
const CLIENT_FUNCTIONS: [&str; 14] = [
    "request_wait_answer",
    "fuse_",
    "ptlrpc_",
    "ldlm_",
    "osc_",
    "mdc_",
    "lov_",
    "lmv_",
    "obd_",
    "cl_",
    "ll_",
    "lu_",
    "vvp_",
    "sptlrpc_",
];
/// A FUSE server that waits for a request, and a named pipe, which may lie on any file system.
const OTHER_FUNCTIONS: [&str; 5] = ["fuse_dev_", "pipe_", "fifo_", "wait_for_partner", "anon_pipe_"];
/// The list of mounts may be long, and seldom changes.
const MOUNTS_KEPT_NS: u64 = 5_000_000_000;

thread_local! {
    /// With the time at which they are read again. No lock, so a fork leaves none held.
    static MOUNTS: RefCell<(u64, Mounts)> = RefCell::default();
}

#[derive(Default)]
pub struct StorageJudge {
    /// A thread mostly comes back to the same file, and the answer costs more than the rest of a look.
    last: Option<(Object, bool)>,
}

impl StorageJudge {
    /// For a call on `objects` that may use storage. A page fault has none, as the kernel does not say its address.
    pub fn judge(&mut self, tid: u32, objects: Vec<Object>) -> bool {
        let by_wchan = || {
            let wchan = KernelFile::of_thread(tid, "wchan").ok()?;
            by_kernel_function(kernel_function(wchan.read(&mut [0; 128])?)?)
        };
        let is_file = |object: &Object| matches!(object, Object::File(..));
        match (&objects[..], &self.last) {
            ([object], Some((last, verdict))) if object == last => *verdict,
            ([object @ Object::File(path, descriptor)], _) => {
                let verdict = by_wchan().unwrap_or_else(|| is_on_such_a_mount(tid, path, *descriptor));
                self.last = Some((object.clone(), verdict));
                verdict
            }
            // A copy may wait at either end.
            _ => (objects.is_empty() || objects.iter().any(is_file)) && by_wchan() == Some(true),
        }
    }
}

/// `None` if the function's name does not tell.
pub fn by_kernel_function(name: &str) -> Option<bool> {
    let is_among =
        |starts: &[&str]| starts.iter().any(|start| name.trim_start_matches('_').starts_with(start));
    if is_among(&OTHER_FUNCTIONS) { Some(false) } else { is_among(&CLIENT_FUNCTIONS).then_some(true) }
}

fn is_on_such_a_mount(tid: u32, path: &Path, descriptor: Option<i32>) -> bool {
    let id = descriptor.and_then(|descriptor| {
        let info = KernelFile::of_thread(tid, &format!("fdinfo/{descriptor}")).ok()?;
        mount_id(info.read(&mut [0; 128])?)
    });
    MOUNTS.with_borrow_mut(|(due_ns, mounts)| {
        if raw_ns() >= *due_ns {
            let text = KernelFile::of_thread(tid, "mountinfo").ok().and_then(|file| file.read_all());
            (*due_ns, *mounts) = (raw_ns() + MOUNTS_KEPT_NS, Mounts::parse(&text.unwrap_or_default()));
        }
        mounts.sleeps_interruptibly(path, id)
    })
}

fn mount_id(fdinfo: &[u8]) -> Option<u32> {
    String::from_utf8_lossy(fdinfo).lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok())
}

struct Mount {
    id: u32,
    point: PathBuf,
    sleeps_interruptibly: bool,
}

#[derive(Default)]
struct Mounts(Vec<Mount>);

impl Mounts {
    fn parse(mountinfo: &[u8]) -> Self {
        let mount = |line: &[u8]| {
            let mut fields = line.split(|byte| *byte == b' ');
            let id = std::str::from_utf8(fields.next()?).ok()?.parse().ok()?;
            let point = unescaped(fields.nth(3)?);
            let kind = std::str::from_utf8(fields.skip_while(|field| *field != b"-").nth(1)?).ok()?;
            Some(Mount { id, point, sleeps_interruptibly: FILE_SYSTEMS.contains(&kind.split('.').next()?) })
        };
        Self(mountinfo.split(|byte| *byte == b'\n').filter_map(mount).collect())
    }

    /// Without an id it goes by the path as it is written. Of mounts at one place, the last is on top.
    fn sleeps_interruptibly(&self, path: &Path, id: Option<u32>) -> bool {
        let holds = |mount: &&Mount| id.map_or_else(|| path.starts_with(&mount.point), |id| id == mount.id);
        let mount = self.0.iter().filter(holds).max_by_key(|mount| mount.point.as_os_str().len());
        mount.is_some_and(|mount| mount.sleeps_interruptibly)
    }
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescaped(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend_from_slice(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTINFO: &[u8] = br"21 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw
30 21 0:5 / /dev rw - devtmpfs udev rw
41 21 2817:4 / /scratch rw,noatime shared:7 master:2 - lustre 10.0.0.1@o2ib:/fs rw,flock,lazystatfs
42 41 0:40 / /scratch/tmp rw - tmpfs tmpfs rw
43 21 0:41 / /my\040bucket rw - fuse.s3fs s3fs rw,user_id=0
44 21 0:42 / /sys/fs/fuse/connections rw - fusectl fusectl rw
45 21 2817:5 / /covered rw - lustre 10.0.0.1@o2ib:/old rw
46 45 0:43 / /covered rw - tmpfs lustre rw
";

    #[test]
    fn a_file_of_lustre_or_fuse_is_told_by_its_mount() {
        let mounts = Mounts::parse(MOUNTINFO);
        let by_path = |path: &str| mounts.sleeps_interruptibly(path.as_ref(), None);
        assert!(["/scratch", "/scratch/a/ckpt.pt", "/my bucket/x"].into_iter().all(by_path));
        let others =
            ["/scratchy", "/scratch/tmp/a", "/dev/fuse", "/sys/fs/fuse/connections/1", "/covered/a", "a"];
        assert!(!others.into_iter().any(by_path));
        let id = mount_id(b"pos:\t0\nflags:\t0100000\nmnt_id:\t45\nino:\t7\n");
        assert!(mounts.sleeps_interruptibly("/covered/a".as_ref(), id));
        assert!(!mounts.sleeps_interruptibly("/scratch/a".as_ref(), Some(21)));
    }

    #[test]
    fn clients_are_told_from_servers_by_where_they_sleep() {
        let verdict = |wchan: &str| by_kernel_function(kernel_function(wchan.as_bytes())?);
        let lustre = ["ptlrpc_set_wait", "ldlm_completion_ast", "cl_sync_io_wait", "osc_extent_wait.isra.0"];
        let fuse = ["request_wait_answer", "__fuse_simple_request", "fuse_get_req"];
        assert!(lustre.into_iter().chain(fuse).all(|name| verdict(name) == Some(true)));
        assert_eq!(["fuse_dev_do_read.constprop.0", "pipe_read"].map(verdict), [Some(false); 2]);
        assert_eq!(["0", "", "wait_woken", "clock_nanosleep"].map(verdict), [None; 4]);
    }
}
