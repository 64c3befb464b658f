//! Which files are parts of one log, and in what order.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use log_format::meta::Header;

use super::find::{has_a_logs_ending, split_part_number};
use super::index::LogSection;
use super::problems::{Problem, Problems};

pub struct LogPart {
    pub section: LogSection,
    pub path: PathBuf,
    /// As in [`super::find::FoundFile`].
    pub folder: Option<usize>,
}

impl LogPart {
    pub fn header(&self) -> Option<&Header> {
        self.section.metadata.header.as_ref()
    }
}

/// The parts of each log. Headers say which belong together; without one, the file's name does.
pub fn group(mut parts: Vec<LogPart>) -> Vec<Vec<LogPart>> {
    parts.sort_by_key(|part| part.header().is_none());
    let mut groups: Vec<Vec<LogPart>> = Vec::new();
    let (mut by_id, mut by_name) = (HashMap::new(), HashMap::<_, (usize, HashSet<u32>)>::new());
    for part in parts {
        let id = part
            .header()
            .filter(|it| !it.log_id.is_empty())
            .map(|it| (it.log_id.clone(), it.host.clone(), it.pid));
        let mut index = id.map_or(groups.len(), |id| *by_id.entry(id).or_insert(groups.len()));
        if has_a_logs_ending(&part.path) {
            let (name, number) = split_part_number(&part.path);
            let (namesake, numbers) =
                by_name.entry(part.path.with_file_name(name)).or_insert((index, HashSet::new()));
            if numbers.insert(number) && part.header().is_none() {
                index = *namesake;
            }
        }
        match groups.get_mut(index) {
            Some(group) => group.push(part),
            None => groups.push(vec![part]),
        }
    }
    groups
}

/// Oldest first. Of two copies of a part, the longer was made later, and stays.
pub fn in_order(mut parts: Vec<LogPart>, problems: &mut Problems) -> Vec<LogPart> {
    let number = |part: &LogPart| part.header().map(|header| header.part);
    let bytes = |part: &LogPart| part.section.chunks.iter().map(|chunk| chunk.length).sum::<usize>();
    parts.sort_by_key(|part| (number(part), Reverse(bytes(part))));
    parts.dedup_by(|copy, kept| {
        let is_copy = number(copy).is_some() && number(copy) == number(kept);
        if is_copy {
            problems.add(Problem::Copy, &copy.path, 0, &format!("of {}", kept.path.display()));
        }
        is_copy
    });
    if parts.iter().any(|part| part.header().is_none()) {
        parts.sort_by_key(|part| Reverse(split_part_number(&part.path).1));
    }
    parts
}
