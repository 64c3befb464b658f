//! Whether logs can be written, and written quickly.

use std::path::{Path, PathBuf};

use super::finding::Finding;
use super::host::Host;
use crate::folder::{check_writable, nearest_existing};

const CHECK: &str = "log-folder";
/// As `/proc/self/mounts` names them, less any version. Every FUSE file system counts too.
const REMOTE: [&str; 12] =
    ["nfs", "lustre", "gpfs", "beegfs", "wekafs", "ceph", "cifs", "smb", "9p", "virtiofs", "panfs", "afs"];

pub fn check(host: &Host, folder: &Path) -> Finding {
    let (writable, kind) = (check_writable(folder), file_system(host, &nearest_existing(folder)));
    let folder = folder.display();
    let evidence = match (writable.err(), kind) {
        (Some(refusal), _) => refusal,
        (None, Some(kind)) if is_remote(&kind) => {
            format!("{folder} is on {kind}: workers write their own records, and so wait for its server")
        }
        (None, Some(kind)) => return Finding::ok(CHECK, format!("{folder} is on {kind}")),
        (None, None) => return Finding::unknown(CHECK, format!("the file system of {folder} is not shown")),
    };
    Finding::warning(
        CHECK,
        evidence,
        "export FUNCTION_MONITOR_LOG_PATH=/var/tmp/funcmon-$USER  # on a local disk",
    )
    .in_containers(
        "-v /var/tmp/funcmon:/logs -e FUNCTION_MONITOR_LOG_PATH=/logs",
        "point FUNCTION_MONITOR_LOG_PATH at a hostPath or local volume",
    )
}

fn is_remote(kind: &str) -> bool {
    let is_fuse = kind.split('.').next() == Some("fuse") && kind != "fuse.fuse-overlayfs";
    is_fuse || REMOTE.contains(&kind.trim_end_matches(|c: char| c.is_ascii_digit()))
}

/// Of the innermost mount that holds `path`; of two in one place, the later.
fn file_system(host: &Host, path: &Path) -> Option<String> {
    let table = host.read("proc/self/mounts")?;
    let mounts = table.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        Some((PathBuf::from(words.next()?.replace("\\040", " ")), words.next()?))
    });
    let innermost =
        mounts.filter(|(place, _)| path.starts_with(place)).max_by_key(|(place, _)| place.iter().count());
    innermost.map(|(_, kind)| kind.to_owned())
}

#[cfg(test)]
mod tests {
    use super::super::finding::Verdict;
    use super::*;

    #[test]
    fn the_innermost_mount_behind_any_link_decides() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("my home/local")).unwrap();
        std::os::unix::fs::symlink("my home", top.join("link")).unwrap();
        std::fs::write(top.join("file"), "").unwrap();
        let home = format!("{}/my\\040home", top.display());
        let mounts = format!("a / ext4 rw\nb {home} autofs rw\nc:/d {home} nfs4 rw\ne {home}/local xfs rw");
        let (host, _folder) = Host::fixture(&[("proc/self/mounts", &mounts)]);

        let at = |path| check(&host, &top.join(path));
        assert!(
            at("link/not/made").evidence.contains("is on nfs4") && at("link").verdict == Verdict::Warning
        );
        assert!(at("link/local/logs").evidence.ends_with("is on xfs"));
        assert!(at("my homework").evidence.ends_with("is on ext4"));
        assert!(at("file/logs").evidence.ends_with("cannot be written: not a directory"));
    }
}
