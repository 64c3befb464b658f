//! `funcmon run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use clap::ValueHint;

use super::{Outcome, console, report};
use crate::analysis::{self, Analysis};
use crate::launch::{self, Bootstrap, Pattern, RunLogs};
use crate::read::{Filter, Logs, RunChoice};
use crate::report::{Document, text};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  funcmon run -- python train.py
  funcmon run -o logs -- torchrun --nproc-per-node 8 train.py
  funcmon run --torch -f __main__:evaluate -f 'helper:Saver.*' -- bash train.sh

Every other setting comes from the environment, such as FUNCMON_THRESHOLD_MS=0.")]
pub struct Arguments {
    /// The folder for the logs [default: the log folder]
    #[arg(short, long = "output", value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: Option<PathBuf>,
    /// Monitor the functions that match, with *, ? and [...] in either half; may be repeated
    #[arg(short = 'f', long = "function", value_name = "MODULE:NAME")]
    functions: Vec<Pattern>,
    /// Record PyTorch's phases, modules, collectives and checkpoints [default without -f]
    #[arg(long)]
    torch: bool,
    /// The program and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Outcome {
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);

    let logs = RunLogs::prepare(arguments.output, &mut command)?;
    let torch = arguments.torch || arguments.functions.is_empty();
    let bootstrap = Bootstrap::prepare(arguments.functions, torch, &mut command)?;

    let status = launch::run_to_end(command)?;

    let findings = bootstrap.finish();
    findings.warnings.iter().for_each(|warning| console::warn(warning));
    if findings.monitored && logs.is_ours_to_sum_up() {
        // Whatever becomes of the summary, the exit status is the job's.
        sum_up(&logs).unwrap_or_else(|error| console::warn(&format!("there is no summary: {error:#}")));
    }
    Ok(launch::end_like(status))
}

fn sum_up(logs: &RunLogs) -> anyhow::Result<()> {
    let files = logs.files();
    if files.is_empty() {
        let folder = logs.folder.display();
        console::note(&format!(
            "the job logged no call to {folder}; -f MODULE:NAME names functions to monitor"
        ));
        return Ok(());
    }
    let read = Logs::open(&files, &RunChoice::All)?;
    let progress = console::progress("reading", read.bytes());
    let run = analysis::load(&read, &Filter::default(), |bytes| progress.inc(bytes))?;
    let analysis = Analysis::of(&run)?;
    drop(progress);
    analysis.warnings.iter().for_each(|warning| console::warn(warning));
    let words = logs.shell_words();
    let mut stderr = std::io::stderr();
    text::write_opening(&Document::of(&analysis, &words), report::style(&stderr), &mut stderr)?;
    console::note(&format!("for the whole report: funcmon report {words}"));
    Ok(())
}
