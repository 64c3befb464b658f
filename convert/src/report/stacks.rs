//! The sections that show whole stacks: where a hung job stands, and where the worst calls lost their time.

use analysis::Analysis;
use analysis::cause::Cause;
use analysis::findings::Trouble;
use analysis::format::{counted, duration};
use analysis::stacks::culprit::Culprit;
use log_format::Part;

use super::findings::place;
use crate::document::{Block, Section, Table};
use crate::{culprit_text, phrases, stack_text};

const MOST_GROUPS: usize = 6;
const MOST_CALLS: usize = 3;

/// Ranks that stand at the same lines are one group, and the odd one is first.
pub fn of_hang(analysis: &Analysis<'_>) -> Option<Section> {
    let groups = analysis.findings.iter().find_map(|finding| match &finding.trouble {
        Trouble::Hang(hang) if !hang.groups.is_empty() => Some(&hang.groups),
        _ => None,
    })?;
    let mut blocks = Vec::new();
    for group in groups.iter().take(MOST_GROUPS) {
        let doing = match (&group.culprit.holder, &group.culprit.waiting_on) {
            (Some(holder), _) => {
                format!(", waiting for the GIL, which {} holds here", culprit_text::thread(holder))
            }
            (None, Some(what)) => format!(", waiting on {what}"),
            (None, None) => String::new(),
        };
        blocks.extend(stack(
            format!("Stuck {}{doing}:", place(analysis.run, &group.processes)),
            &group.culprit,
        ));
    }
    if groups.len() > MOST_GROUPS {
        let more = counted((groups.len() - MOST_GROUPS) as u64, "more stack");
        blocks.push(Block::Paragraph { text: format!("`report --json` has {more} in `open_regions`.") });
    }
    Some(Section { title: "Stacks of the hang", blocks })
}

/// The worst call at each line. A steady run shows none, and a wait for a core is no doing of its stack.
pub fn of_worst_calls(analysis: &Analysis<'_>) -> Option<Section> {
    let mut seen = foldhash::HashSet::default();
    let named =
        analysis.stall_analysis.worst_calls().filter(|_| !analysis.findings.is_empty()).filter_map(|stall| {
            let culprit = stall.culprit.as_deref().filter(|_| stall.cause != Cause::Part(Part::Preempted))?;
            seen.insert(culprit.place()?).then_some((stall, culprit))
        });
    let (mut blocks, mut worst_ns) = (Vec::new(), 0);
    for (stall, culprit) in named.take(MOST_CALLS) {
        worst_ns = stall.excess_ns.max(worst_ns);
        if stall.excess_ns >= worst_ns / 5 {
            let whose = match culprit.holder.as_ref().filter(|holder| holder.tid != stall.tid) {
                Some(holder) if holder.process != stall.process => {
                    format!(" to {}", phrases::process(&analysis.run.processes[holder.process]))
                }
                Some(holder) => format!(" to {}", culprit_text::thread(holder)),
                None => String::new(),
            };
            let waiting =
                culprit.waiting_on.as_ref().map(|what| format!(", waiting on {what}")).unwrap_or_default();
            let (call, lost) = (phrases::call(analysis.run, stall), duration(stall.excess_ns));
            blocks.extend(stack(
                format!("{call} lost {lost} ({}){whose}{waiting}:", stall.cause.name()),
                culprit,
            ));
        }
    }
    (!blocks.is_empty()).then_some(Section { title: "Stacks of the worst calls", blocks })
}

fn stack(text: String, culprit: &Culprit) -> [Block; 2] {
    let rows = stack_text::lines(culprit.guilty_stack()).into_iter().map(|line| [line.text]);
    [Block::Paragraph { text }, Block::Table(Table::new(["innermost frame first"], Table::MOST_ROWS, rows))]
}
