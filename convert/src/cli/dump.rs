//! `funcmon dump`

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use analysis::format::{counted, numbered};
use analysis::stacks::groups::{self, DumpedProcess};
use analysis::stacks::origin::Origins;
use anyhow::{Context, Result, bail, ensure};
use monitor_core::dump_request::{Answer, Refusal, Request};

use super::signals::Deferred;
use super::{Outcome, SUCCESS, console};
use crate::dump::{json, text};

/// Each process looks at the control file every 0.3 s, so all have answered once none has for this long.
const QUIET: Duration = Duration::from_millis(500);
/// How long to wait for the first answer, and for ranks that are missing.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(25);
/// A larger `WORLD_SIZE` is not believed.
const MOST_RANKS: i64 = 1 << 20;

#[derive(clap::Args)]
#[command(after_help = "It works on standby too, and while a thread holds the GIL. The job is not paused.

Examples:
  funcmon dump logs              Where is each rank now? The odd one comes first
  funcmon dump logs --wait 10    For a slow shared folder
  funcmon dump logs --json       Every frame, for scripts")]
pub struct DumpArgs {
    /// The job's log folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Wait this long for answers [default: until they stop coming, and 2 s for the first]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    wait: Option<Duration>,
}

pub fn run(arguments: DumpArgs) -> Outcome {
    let (answers, mut warnings) = ask(&arguments.folder, arguments.wait)?;
    warnings.extend(refusals(&answers));
    let processes = Vec::from_iter(answers.iter().filter_map(|Answer { sender, dump }| {
        let (origins, dump) = (Origins::new(&sender.environment), dump.as_ref().ok()?);
        Some(DumpedProcess {
            host: &sender.host,
            pid: sender.pid,
            rank: sender.rank,
            worker: sender.worker,
            origins,
            dump,
        })
    }));
    ensure!(!processes.is_empty(), "{}", warnings.join("; "));
    if let missing @ [_, ..] = &missing_ranks(&answers)[..] {
        warnings.push(format!(
            "no answer from {}, which may have ended, be stopped or log elsewhere; --wait SECONDS waits longer",
            numbered("rank", missing)
        ));
    }
    warnings.iter().for_each(|warning| console::warn(warning));
    let (groups, stdout) = (groups::group(&processes), std::io::stdout());
    let mut out = BufWriter::new(stdout.lock());
    if arguments.json {
        writeln!(out, "{:#}", json::of(&groups, &warnings))?;
    } else {
        text::write(&groups, processes.len(), console::wants_colour(&stdout), &mut out)?;
    }
    out.flush()?;
    Ok(SUCCESS)
}

/// Returns the answers and the warnings, and at least one of either.
fn ask(folder: &Path, wait: Option<Duration>) -> Result<(Vec<Answer>, Vec<String>)> {
    let (interrupt, shown) = (Deferred::new(), folder.display());
    // A job on standby has not made its folder yet, so that is made for as long as it takes to ask.
    let was_missing = match DirBuilder::new().mode(0o750).create(folder) {
        Ok(()) => true,
        Err(_) if folder.is_dir() => false,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{shown} is no folder; give the job's log folder")
        }
        Err(_) => {
            bail!("{shown} does not exist; give the job's log folder, and make it if the job is on standby")
        }
    };
    let collected = Request::send(folder).and_then(|request| collect(request, wait, &interrupt));
    if was_missing {
        // This fails, as it should, if a job has begun to log there.
        let _ = std::fs::remove_dir(folder);
    }
    let (answers, warnings) = collected.with_context(|| format!("cannot ask through {shown}"))?;
    match answers.len() + warnings.len() {
        0 if was_missing => {
            bail!("{shown} does not exist, and no process is on standby for it; give the job's log folder")
        }
        0 => bail!(
            "no process answered in {shown}. The job may have ended, be stopped, log to another folder, have made no \
             monitored call yet, or run with funcmon off or older than this command. If its disk is slow, try --wait 10"
        ),
        _ => Ok((answers, warnings)),
    }
}

fn collect(
    mut request: Request,
    wait: Option<Duration>,
    interrupt: &Deferred,
) -> std::io::Result<(Vec<Answer>, Vec<String>)> {
    let (mut answers, mut warnings) = (Vec::new(), BTreeSet::new());
    let (start, mut last) = (Instant::now(), Instant::now());
    loop {
        // Taken first, so that a pause of this command cannot pass for silence.
        let now = Instant::now();
        let (new, has_drafts) = request.take_answers()?;
        for answer in new {
            last = Instant::now();
            match answer {
                Ok(answer) => answers.push(answer),
                Err(error) => {
                    _ = warnings.insert(format!(
                        "cannot read an answer ({error}); run this as the job's user, with its funcmon"
                    ))
                }
            }
        }
        let may_be_all = || !answers.is_empty() && !has_drafts && missing_ranks(&answers).is_empty();
        let is_over = match wait {
            Some(wait) => now - start >= wait,
            None => {
                now.saturating_duration_since(last) >= QUIET && (now - start >= LONGEST_WAIT || may_be_all())
            }
        };
        if is_over || interrupt.has_come() {
            return Ok((answers, Vec::from_iter(warnings)));
        }
        std::thread::sleep(LOOK_EVERY);
    }
}

fn missing_ranks(answers: &[Answer]) -> Vec<i64> {
    let senders = || answers.iter().map(|answer| &answer.sender).filter(|it| !it.worker && it.rank.is_some());
    let present: BTreeSet<_> = senders().filter_map(|sender| sender.rank).collect();
    let world_size =
        senders().filter_map(|sender| sender.world_size).filter(|size| *size <= MOST_RANKS).max();
    (0..world_size.unwrap_or(0)).filter(|rank| !present.contains(rank)).collect()
}

fn refusals(answers: &[Answer]) -> Vec<String> {
    let mut refusals = Vec::from_iter(answers.iter().filter_map(|answer| answer.dump.as_ref().err()));
    refusals.sort();
    let explain = |alike: &[&Refusal]| {
        let processes = counted(alike.len() as u64, "process");
        match alike[0] {
            Refusal::SwitchedOff => {
                format!("stacks are switched off in {processes}; start the job with FUNCMON_STACKS=on")
            }
            Refusal::Unreadable => format!(
                "stacks cannot be read in {processes}; the job's warnings or `funcmon doctor` on its host say why. \
                 If they were switched on late, the job must first make a monitored call"
            ),
        }
    };
    refusals.chunk_by(PartialEq::eq).map(explain).collect()
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.filter(|seconds| !seconds.is_zero()).ok_or("give a number of seconds above 0, such as 10")
}
