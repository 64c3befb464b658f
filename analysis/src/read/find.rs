//! From the paths that the user gave to the files that may be logs.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use super::problems::{Problem, Problems};

const COMPRESSED_ENDINGS: [&str; 2] = [".gz", ".zst"];

pub struct FoundFile {
    pub path: PathBuf,
    /// The position of the folder in which it lay among the paths given; `None` if it was named itself.
    pub folder: Option<usize>,
}

/// Each file once, however many ways lead to it.
pub fn files(paths: &[PathBuf], problems: &mut Problems) -> Result<Vec<FoundFile>> {
    let mut search = Search { found: Vec::new(), files: HashMap::new(), folders: HashSet::new(), problems };
    for (position, path) in paths.iter().enumerate() {
        let metadata = fs::metadata(path).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => {
                anyhow!("{} does not exist; give a log, or the folder that the job logged to", path.display())
            }
            _ => anyhow!("cannot read {}: {error}", path.display()),
        })?;
        let kind = metadata.file_type();
        if kind.is_dir() {
            search
                .folder(path, &metadata, position)
                .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
        } else if kind.is_char_device() || kind.is_block_device() {
            bail!("{} is no log: it is a device; give a file, a folder or a pipe", path.display());
        } else {
            search.file(path.clone(), &metadata, None);
        }
    }
    Ok(search.found)
}

struct Search<'a> {
    found: Vec<FoundFile>,
    files: HashMap<(u64, u64), usize>,
    folders: HashSet<(u64, u64)>,
    problems: &'a mut Problems,
}

impl Search<'_> {
    fn file(&mut self, path: PathBuf, metadata: &Metadata, folder: Option<usize>) {
        let index = *self.files.entry((metadata.dev(), metadata.ino())).or_insert(self.found.len());
        match self.found.get_mut(index) {
            Some(found) => found.folder = found.folder.and(folder),
            None => self.found.push(FoundFile { path, folder }),
        }
    }

    fn folder(&mut self, folder: &Path, metadata: &Metadata, position: usize) -> std::io::Result<()> {
        if !self.folders.insert((metadata.dev(), metadata.ino())) {
            return Ok(());
        }
        let mut paths =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
        paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        for path in paths {
            let failure = match fs::metadata(&path) {
                Ok(metadata) if metadata.is_dir() => self.folder(&path, &metadata, position).err(),
                Ok(metadata) if metadata.is_file() => {
                    self.file(path, &metadata, Some(position));
                    continue;
                }
                other => other.err().filter(|_| has_a_logs_name(&path)),
            };
            if let Some(error) = failure {
                self.problems.add(Problem::Unreadable, &path, 0, &error.to_string());
            }
        }
        Ok(())
    }
}

/// Whether the file is named as funcmon and the original name theirs.
pub fn has_a_logs_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("function_monitor_") && has_a_logs_ending(path)
}

/// `.log`, with or without a part's number and a compressor's ending.
pub fn has_a_logs_ending(path: &Path) -> bool {
    split_part_number(path).0.ends_with(".log")
}

pub fn uncompressed_name(name: &str) -> &str {
    COMPRESSED_ENDINGS.iter().find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}

/// A file's name without a compressor's ending and a part's number, and that number or 0.
pub fn split_part_number(path: &Path) -> (String, u32) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = uncompressed_name(&name);
    let numbered = name.rsplit_once('.').and_then(|(name, number)| Some((name.into(), number.parse().ok()?)));
    numbered.unwrap_or_else(|| (name.into(), 0))
}

/// The numbered files beside `path` that are named as parts of the same log.
pub fn rotated_parts(path: &Path) -> Vec<PathBuf> {
    let name = split_part_number(path).0;
    let part = |number: u32| {
        std::iter::once("")
            .chain(COMPRESSED_ENDINGS)
            .map(|end| path.with_file_name(format!("{name}.{number}{end}")))
            .find(|part| part.is_file())
    };
    (1..).map_while(part).collect()
}
