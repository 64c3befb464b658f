//! The files and variables that the checks read.
//! procfs would not do: it lacks interrupts, swap areas, the cores' numbers in `stat`, and spaces in mount points.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use super::cpu_list::CpuList;

pub struct Host {
    /// Where `proc` and `sys` are.
    pub root: PathBuf,
    pub variables: BTreeMap<String, String>,
}

impl Host {
    pub fn local() -> Self {
        let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self { root: "/".into(), variables: std::env::vars_os().filter_map(as_text).collect() }
    }

    pub fn read(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.root.join(path)).ok()?).trim().to_owned())
    }

    /// What follows `key` on its line.
    pub fn field(&self, path: &str, key: &str) -> Option<String> {
        self.read(path)?.lines().find_map(|line| Some(line.strip_prefix(key)?.trim().to_owned()))
    }

    /// The names in a folder, in order.
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(path)).into_iter().flatten().flatten();
        let mut names: Vec<String> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        names
    }

    /// The cores on which a job that is started from here may run.
    pub fn allowed_cores(&self) -> CpuList {
        let allowed =
            self.field("proc/self/status", "Cpus_allowed_list:").and_then(|list| CpuList::parse(&list));
        // The mask may name cores that could be plugged in.
        match (allowed, self.read("sys/devices/system/cpu/online").and_then(|list| CpuList::parse(&list))) {
            (Some(allowed), Some(online)) => allowed.intersection(&online),
            (allowed, online) => allowed.or(online).unwrap_or_default(),
        }
    }

    /// From a file with a name and a number on each line. It is 0 if there is none.
    pub fn count(&self, path: &str, name: &str) -> u64 {
        self.field(path, &format!("{name} ")).and_then(|count| count.parse().ok()).unwrap_or(0)
    }
}

#[cfg(test)]
impl Host {
    /// A host with cores 0 to 7 and these files. A name without a slash is a variable.
    pub fn fixture(files: &[(&str, &str)]) -> (Self, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let mut host = Self { root: folder.path().into(), variables: BTreeMap::new() };
        for (name, text) in [("sys/devices/system/cpu/online", "0-7")].iter().chain(files) {
            if name.contains('/') {
                let path = host.root.join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, format!("{text}\n")).unwrap();
            } else {
                host.variables.insert(name.to_string(), text.to_string());
            }
        }
        (host, folder)
    }
}
