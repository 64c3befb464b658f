//! A private folder on the job's `PYTHONPATH`, whose `sitecustomize` starts funcmon in every Python process.
//!
//! The folder holds what is asked of them (`patterns`, one a line, and `torch`), and they answer with empty
//! files: `started`, `failed-<python>`, and `matched-<line of the pattern, from 0>`.

use std::ffi::OsString;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::Pattern;

pub struct Bootstrap {
    folder: TempDir,
    patterns: Vec<Pattern>,
}

pub struct Findings {
    /// Whether funcmon started in any process.
    pub monitored: bool,
    pub warnings: Vec<String>,
}

impl Bootstrap {
    pub fn prepare(patterns: Vec<Pattern>, torch: bool, command: &mut Command) -> Result<Self> {
        let folder = write_folder(&patterns, torch).with_context(|| {
            format!("cannot write in {}; set TMPDIR to another folder", std::env::temp_dir().display())
        })?;
        let mut search_path = OsString::from(folder.path());
        ensure!(
            !search_path.as_encoded_bytes().contains(&b':'),
            "set TMPDIR to a folder with no colon in its path"
        );
        if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
            search_path.extend([":".into(), own]);
        }
        command.env("PYTHONPATH", search_path);
        Ok(Self { folder, patterns })
    }

    /// Removes the folder.
    pub fn finish(self) -> Findings {
        let entries = fs::read_dir(self.folder.path()).into_iter().flatten().flatten();
        let marks: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        let monitored = marks.iter().any(|mark| mark == "started");
        let mut warnings = Vec::new();
        if monitored {
            let unmatched =
                (0..).zip(&self.patterns).filter(|(line, _)| !marks.contains(&format!("matched-{line}")));
            warnings.extend(unmatched.map(|(_, Pattern(text))| {
                format!(
                    "-f {text} matched nothing; MODULE is a module that the job imports, or __main__, and NAME is \
                     a function, or Class.method, at its top level"
                )
            }));
        } else if !marks.iter().any(|mark| mark.starts_with("failed-")) {
            warnings.push(
                "nothing was monitored: the command started no Python on this machine, or one that was kept from \
                 PYTHONPATH by -E, -I, -S or a script that replaces it"
                    .into(),
            );
        }
        Findings { monitored, warnings }
    }
}

fn write_folder(patterns: &[Pattern], torch: bool) -> std::io::Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("funcmon-run-").tempdir()?;
    fs::write(folder.path().join("sitecustomize.py"), include_str!("sitecustomize.py"))?;
    let lines: String = patterns.iter().flat_map(|Pattern(text)| [text, "\n"]).collect();
    fs::write(folder.path().join("patterns"), lines)?;
    if torch {
        fs::write(folder.path().join("torch"), "")?;
    }
    Ok(folder)
}
