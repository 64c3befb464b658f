//! `funcmon report`

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use analysis::Analysis;
use analysis::format::shell_word;

use super::console;
use super::inputs::{FilterArgs, LogArgs, OffsetArg};
use super::output::{self, Output};
use super::profiles::WithArg;
use crate::document::text;
use crate::report::{html, json};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  funcmon report logs                       What was slow, why, and what to do
  funcmon report logs --html report.html    The same as a page with charts
  funcmon report logs --steps 100- --json   For scripts, and without the first steps
  funcmon report logs --with profile.json   Also what left the device idle")]
pub struct ReportArgs {
    #[command(flatten)]
    logs: LogArgs,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
    /// Also write a page with charts, as one file that needs no network
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    html: Option<PathBuf>,
    /// Print only the opening sentences
    #[arg(long, conflicts_with = "json")]
    brief: bool,
    #[command(flatten)]
    offset: OffsetArg,
    #[command(flatten)]
    with: WithArg,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(arguments: ReportArgs) -> super::Outcome {
    let mut logs = arguments.logs.open()?;
    arguments.offset.apply(&mut logs);
    let profiles = arguments.with.open(&mut logs, true)?;
    let page = arguments.html.as_ref().map(|path| Output::create(path, &logs.inputs)).transpose()?;
    let run = super::inputs::load(&logs, &arguments.filter.filter(), &profiles.recordings)?;
    drop(logs);
    let analysis = Analysis::of(&run, &profiles)?;
    let warnings = crate::warnings::of_report(&analysis, &profiles);
    warnings.iter().for_each(|warning| console::warn(warning));
    let document = crate::report::document(&analysis, &shell_words(&arguments.logs));

    // The page comes first, so that a reader who closes the pipe early still gets it.
    let mut page_is_file = false;
    if let Some(mut page) = page {
        html::write(&analysis, &document, &warnings, &analysis::plot::plots(&analysis)?, &mut page)?;
        page_is_file = page.is_file();
        page.finish()?;
        if arguments.html.as_deref().is_some_and(output::is_stdout) {
            return Ok(super::SUCCESS);
        }
    }
    let mut out = BufWriter::new(std::io::stdout().lock());
    if arguments.json {
        serde_json::to_writer_pretty(&mut out, &json::Report::of(&analysis, &warnings))?;
        writeln!(out)?;
    } else if arguments.brief {
        text::write_opening(&document, console::style(&std::io::stdout()), &mut out)?;
    } else {
        text::write(&document, console::style(&std::io::stdout()), &mut out)?;
    }
    out.flush()?;
    if let Some(path) = arguments.html.filter(|_| page_is_file) {
        console::note(&format!("wrote {}; open it in a browser", path.display()));
    }
    Ok(super::SUCCESS)
}

/// The logs as they were chosen, ready to be pasted into a shell.
fn shell_words(logs: &LogArgs) -> String {
    /// More are left for the user to give again.
    const MOST_PATHS: usize = 4;

    let paths = logs.paths();
    let mut words: Vec<_> = match paths.len() {
        0..=MOST_PATHS => paths.iter().map(|path| shell_word(&path.to_string_lossy())).collect(),
        _ => vec!["LOGS".into()],
    };
    words.extend(logs.run.given().map(|run| format!("--run {}", shell_word(run))));
    words.join(" ")
}
