//! `funcmon control`

use std::path::PathBuf;

use anyhow::Context;
use monitor_core::control;
use monitor_core::settings::Settings;

use super::{UsageError, console};

#[derive(clap::Args)]
#[command(
    after_help = "Processes that now log to DIR, or are on standby for it, obey within a second. Later ones ignore it.

Examples:
  ENABLE_FUNCTION_MONITOR=standby FUNCTION_MONITOR_LOG_PATH=logs python serve.py &
  funcmon control logs on threshold_ms=5
  funcmon control logs events=page-faults,context-switches
  funcmon control logs off"
)]
pub struct ControlArgs {
    /// The job's log folder; made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// on, off, or a setting with the keyword that configure() takes
    #[arg(value_name = "on|off|KEY=VALUE", required = true)]
    changes: Vec<String>,
}

pub fn run(arguments: ControlArgs) -> super::Outcome {
    let settings =
        arguments.changes.iter().map(|change| parse(change).map_err(UsageError)).collect::<Result<_, _>>()?;
    let folder = arguments.folder.display();
    control::send(&arguments.folder, settings)
        .with_context(|| format!("cannot write the control file in {folder}"))?;
    console::note(&format!("sent {} to the processes that now watch {folder}", arguments.changes.join(" ")));
    Ok(super::SUCCESS)
}

fn parse(change: &str) -> Result<(String, String), String> {
    let (key, value) = match change.split_once('=') {
        Some(pair) => pair,
        None if ["on", "off"].iter().any(|word| change.eq_ignore_ascii_case(word)) => ("enabled", change),
        None => {
            return Err(format!(
                "{change:?} is no command; give on, off or KEY=VALUE, such as threshold_ms=5"
            ));
        }
    };
    control::apply(&mut Settings::default(), key, value)?;
    Ok((key.to_owned(), value.to_owned()))
}
