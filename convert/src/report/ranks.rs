//! The report's section on ranks, and the work that one rank does for all.

use analysis::Analysis;
use analysis::floor;
use analysis::format::{counted, duration, quoted, ranges, shortened};

use super::findings::waiting;
use crate::document::{Block, Section, Sentence, Table};
use crate::phrases;

const MOST_GROUPS: usize = 4;

pub fn rank_zero_work(analysis: &Analysis<'_>) -> Option<Sentence> {
    let row = analysis
        .ranks
        .rank_zero_work
        .first()
        .filter(|row| floor::is_much(row.excess_ns, analysis.time.busy_ns))?;
    let text = format!(
        "Rank {} spends {} in {}, in {}, which most ranks do not. That is taken to be by design.",
        analysis.run.processes[row.process].rank,
        duration(row.excess_ns),
        quoted(analysis.run.name(row.function)),
        counted(row.steps.len() as u64, "step"),
    );
    Some(Sentence {
        text,
        details: waiting(analysis).filter(|_| analysis.ranks.groups.is_empty()).into_iter().collect(),
    })
}

pub fn section(analysis: &Analysis<'_>, logs: &str) -> Option<Section> {
    let (run, ranks) = (analysis.run, &analysis.ranks);
    let mut blocks = Vec::new();
    if let Some(worst) = ranks.groups.first().map(|finding| &ranks.stragglers[finding.rows[0]]) {
        let rows = ranks.stragglers.iter().map(|row| {
            let process = &run.processes[row.process];
            [
                process.rank.to_string(),
                process.host.as_deref().map(shortened).unwrap_or_default().into(),
                shortened(run.name(row.function)).into(),
                row.cause.name().into(),
                duration(row.excess_ns),
                duration(row.excess_ns / row.steps.len() as u64),
                ranges(&row.steps.iter().map(|(step, _)| *step).collect::<Vec<_>>()),
            ]
        });
        blocks.push(Block::Table(Table::new(
            [">rank", "host", "function", "cause", ">excess", ">a step", "steps"],
            10,
            rows,
        )));
        let (late, healthy) =
            (run.processes[worst.process].rank, ranks.healthy.map(|id| run.processes[id].rank));
        let step = worst.steps.iter().max_by_key(|(_, ns)| *ns).map(|(step, _)| *step);
        let steps = step.filter(|step| *step >= 0 && ranks.matched_by.is_none());
        let steps = steps.map(|step| format!(" --steps {}-{}", (step - 1).max(0), step.saturating_add(1)));
        blocks.extend(healthy.map(|healthy| Block::Remedy {
            cause: None,
            text: format!("To see rank {late} beside rank {healthy}, which is healthy:"),
            line: format!(
                "funcmon convert {logs} --ranks {late},{healthy}{} -o straggler.json",
                steps.unwrap_or_default()
            ),
        }));
    }
    let slower_groups = ranks.slower_groups.iter().take(MOST_GROUPS);
    blocks.extend(
        slower_groups
            .map(|slower_groups| Block::Paragraph { text: phrases::slower_groups(run, slower_groups) }),
    );
    if !ranks.slower_groups.is_empty() {
        let text = "So many ranks are taken to do different work by design, as a pipeline's stages do, and are \
                    compared among themselves.";
        blocks.push(Block::Paragraph { text: text.into() });
    }
    if let Some(function) = ranks.matched_by {
        let text = format!(
            "The logs have no steps. Every rank has {} of {}, so each of those counts as the end of one.",
            counted(ranks.steps as u64, "call"),
            quoted(run.name(function)),
        );
        blocks.push(Block::Paragraph { text });
    }
    (!blocks.is_empty())
        .then_some(Section { title: if ranks.groups.is_empty() { "Ranks" } else { "Stragglers" }, blocks })
}
