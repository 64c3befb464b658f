//! A culprit in words.

use analysis::cause::Cause;
use analysis::format::{percent, quoted, shortened};
use analysis::run::Run;
use analysis::stacks::culprit::{Culprit, Holder};
use analysis::stacks::origin::ShownFrame;
use analysis::stalls::Stall;
use log_format::Part;

/// A line with less of the time is not said to have all of it.
const NEARLY_ALL: f64 = 0.7;

/// `` `tracker.py:41` (`post`) ``. The stack and the JSON have the user's whole path.
pub fn line(shown: &ShownFrame) -> String {
    format!("`{}` ({})", place(shown), quoted(&shown.frame.function))
}

/// `tracker.py:41`
pub fn place(shown: &ShownFrame) -> String {
    let file = shown.short_file();
    let file = if shown.is_users() { file.rsplit('/').next().unwrap_or(file) } else { file };
    format!("{}:{}", shortened(file), shown.frame.line)
}

/// `` , at `tracker.py:41` (`post`), waiting on ... ``, or
/// `` ; the GIL was held by the thread `tokeniser`, at `prep.py:7` (`encode`) ``. It is empty with no culprit.
pub fn clause(run: &Run, culprit: Option<&Culprit>, cause: Option<Cause>) -> String {
    let Some(culprit) = culprit else { return String::new() };
    let at = at(culprit).map(|at| format!(", {at}")).unwrap_or_default();
    match (&culprit.holder, cause) {
        (Some(holder), Some(Cause::Part(Part::Gc))) if !at.is_empty() => {
            let is_main = holder.tid == run.processes[holder.process].main_tid;
            let by = if is_main { String::new() } else { format!(" by {},", thread(holder)) };
            format!("; the collections were set off{by}{}", &at[1..])
        }
        (Some(holder), _) if holds_gil(run, holder, cause) => {
            format!("; the GIL was held by {}{at}", thread(holder))
        }
        _ => at,
    }
}

/// A hang has no cause, and its holder is a worker's own thread or one with the GIL.
fn holds_gil(run: &Run, holder: &Holder, cause: Option<Cause>) -> bool {
    let process = &run.processes[holder.process];
    cause.map_or(!process.worker || holder.tid != process.main_tid, |cause| cause == Cause::Part(Part::Gil))
}

/// `` at `tracker.py:41` (`post`), waiting on ... ``
fn at(culprit: &Culprit) -> Option<String> {
    let how = match culprit.share {
        NEARLY_ALL.. => String::new(),
        share => format!("for {} of that time ", percent((share * 1000.0) as u64, 1000)),
    };
    let waiting = culprit.waiting_on.as_deref().map(|what| format!(", waiting on {what}"));
    Some(format!("{how}at {}{}", line(culprit.line()?), waiting.unwrap_or_default()))
}

/// For a table's cell: `tracker.py:41`, or `prep.py:7 on tokeniser`.
pub fn brief(culprit: &Culprit, own_tid: u32) -> Option<String> {
    let other = culprit.holder.as_ref().filter(|holder| holder.tid != own_tid);
    let other = other.and_then(|holder| holder.thread.as_deref()).filter(|name| *name != "MainThread");
    let on = other.map(|name| format!(" on {}", shortened(name)));
    Some(place(culprit.line()?) + &on.unwrap_or_default())
}

pub fn of_stall(stall: &Stall) -> String {
    stall.culprit.as_ref().and_then(|culprit| brief(culprit, stall.tid)).unwrap_or_default()
}

pub fn thread(holder: &Holder) -> String {
    holder
        .thread
        .as_deref()
        .map_or_else(|| format!("thread {}", holder.tid), |name| format!("the thread {}", quoted(name)))
}
