//! What MindStudio Insight asks of a trace's file, beyond its content.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

const MOST_BYTES: u64 = 10 << 30;
const SHELL_CHARACTERS: &str = "&|;<>$`\"'\\%";

/// Removes the import that Insight cached beside an earlier trace, which it would show in place of the new one.
/// Gives a warning for each thing that will keep Insight from showing the trace.
pub fn prepare(path: &Path, bytes: u64) -> Vec<String> {
    let mut warnings = Vec::new();
    for ending in ["", "-wal", "-shm"] {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("_mindstudio_insight_data.db{ending}"));
        let cache = path.with_file_name(name);
        match fs::remove_file(&cache) {
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {
                warnings.push(format!(
                    "cannot remove {} ({error}); MindStudio Insight shows the earlier trace until you do",
                    cache.display()
                ))
            }
            _ => {}
        }
    }
    let whole_path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    if let Some(character) = whole_path.to_string_lossy().chars().find(|c| SHELL_CHARACTERS.contains(*c)) {
        warnings.push(format!("MindStudio Insight refuses a path with shell characters such as {character}; move the trace for it"));
    }
    if path.is_symlink() {
        warnings.push(format!(
            "MindStudio Insight refuses symbolic links; give it the file that {} leads to",
            path.display()
        ));
    }
    if bytes > MOST_BYTES {
        warnings.push("MindStudio Insight refuses a trace over 10 GiB".into());
    }
    warnings
}
