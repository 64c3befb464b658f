//! Finds the folder of the cgroup that rations the process's CPU time.

use std::path::{Path, PathBuf};

use crate::sys::kernel_file::KernelFile;

/// The line of `/proc/self/cgroup` for the `cpu` controller: v1's if there is one, else v2's.
pub fn read_membership(file: &KernelFile) -> Option<String> {
    let mut buffer = [0; 8192];
    let text = String::from_utf8_lossy(file.read(&mut buffer)?);
    let is_v1_cpu = |line: &&str| line.split(':').nth(1).is_some_and(has_cpu);
    text.lines().find(is_v1_cpu).or(text.lines().find(|line| line.starts_with("0::"))).map(str::to_owned)
}

fn has_cpu(controllers: &str) -> bool {
    controllers.split(',').any(|name| name == "cpu")
}

/// The cgroup's version, its hierarchy's mount point, and its folder.
pub fn locate(membership: &str, mounts: &str) -> Option<(u8, PathBuf, PathBuf)> {
    let (controllers, path) = membership.split_once(':')?.1.split_once(':')?;
    let version = if controllers.is_empty() { 2 } else { 1 };
    mounts.lines().rev().find_map(|line| {
        let (mount, source) = line.split_once(" - ")?;
        let source: Vec<&str> = source.split(' ').collect();
        match (version, &source[..]) {
            (1, ["cgroup", _, options]) if has_cpu(options) => {}
            (2, ["cgroup2", ..]) => {}
            _ => return None,
        }
        let mut fields =
            mount.split(' ').skip(3).map(|field| field.replace("\\040", " ").replace("\\134", "\\"));
        let (root, point) = (fields.next()?, PathBuf::from(fields.next()?));
        // A container may see only its own branch of the hierarchy.
        let folder = point.join(Path::new(path).strip_prefix(root).ok()?).components().collect::<PathBuf>();
        (!path.contains("/..") && folder.is_dir()).then_some((version, point, folder))
    })
}
