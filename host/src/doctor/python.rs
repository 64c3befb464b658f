//! Asks a Python that has funcmon how its hooks stand: only a real interpreter can tell.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use monitor_core::settings::VARIABLES;
use serde::Deserialize;

const TIMEOUT: Duration = Duration::from_secs(20);
const SCRIPT: &str = "
import json, platform, funcmon
funcmon.configure(enabled=True, log_dir='.')
ask = getattr(funcmon._native, 'hook_problem', lambda part: None)
problems = {part: ask(part) or (why, None) for part, why in funcmon.status()['causes'].items() if why != 'ok'}
stacks = funcmon.status().get('stacks', 'the funcmon of this Python is too old to read stacks')
if stacks != 'ok': problems['stacks'] = ask('stacks') or (stacks, None)
print(json.dumps({'version': platform.python_version(), 'problems': problems}))
";

#[derive(Deserialize)]
pub struct Answer {
    pub version: String,
    /// The reason and the remedy for each part that is not measured, and for `stacks`. Release 0.1 gives both as
    /// one text.
    pub problems: BTreeMap<String, (String, Option<String>)>,
}

/// Tries the interpreter that runs this command or lies beside it, and then the one on the `PATH`.
pub fn ask() -> Result<Answer> {
    let program = std::env::args_os().next().map(PathBuf::from).filter(|path| path.iter().count() > 1);
    let nearest = program.or_else(|| std::env::current_exe().ok()).and_then(|path| {
        let is_python = path.file_name()?.as_encoded_bytes().starts_with(b"python");
        std::path::absolute(if is_python { path } else { path.with_file_name("python3") }).ok()
    });
    match nearest {
        Some(python) if python.exists() => {
            ask_one(&python).or_else(|error| ask_one(Path::new("python3")).or(Err(error)))
        }
        _ => ask_one(Path::new("python3")),
    }
}

fn ask_one(python: &Path) -> Result<Answer> {
    let name = python.display();
    let folder = tempfile::tempdir().context("there is no temporary folder for a trial's log")?;
    let output = folder.path().join("answer");
    let mut command = Command::new(python);
    command.args(["-B", "-c", SCRIPT]).current_dir(&folder).stdin(Stdio::null()).stderr(Stdio::null());
    for (_, variable) in VARIABLES {
        command.env_remove(variable);
    }
    let mut child =
        command.stdout(File::create(&output)?).spawn().with_context(|| format!("{name} does not start"))?;

    let start = Instant::now();
    while child.try_wait()?.is_none() {
        if start.elapsed() > TIMEOUT {
            child.kill().and_then(|()| child.wait())?;
            bail!("{name} did not answer");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    ensure!(child.wait()?.success(), "{name} cannot import funcmon");
    // Start-up scripts may print too.
    let output = String::from_utf8_lossy(&fs::read(output)?).into_owned();
    output
        .lines()
        .find_map(|line| serde_json::from_str(line).ok())
        .with_context(|| format!("{name} did not answer"))
}
