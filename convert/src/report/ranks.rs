//! What the report says of stragglers.

use analysis::Analysis;
use analysis::format::{counted, duration, numbered, percent, quoted, ranges, shortened};
use analysis::ranks::{StragglerGroup, StragglerPattern};
use analysis::stall_analysis::Role;

use crate::document::{Block, Section, Sentence, Table};
use crate::phrases;

const MOST_FINDINGS: usize = 4;
const MOST_UNLIKE: usize = 4;

pub fn sentences(analysis: &Analysis<'_>) -> Vec<Sentence> {
    let findings = &analysis.ranks.findings;
    let mut sentences: Vec<Sentence> =
        findings.iter().take(MOST_FINDINGS).map(|f| finding(analysis, f)).collect();
    if let Some(first) = sentences.first_mut() {
        first.details.extend(waiting(analysis));
    }
    if findings.len() > MOST_FINDINGS {
        let more = counted((findings.len() - MOST_FINDINGS) as u64, "smaller straggler");
        sentences.push(format!("The list of stragglers has {more}.").into());
    }
    sentences
}

fn finding(analysis: &Analysis<'_>, finding: &StragglerGroup) -> Sentence {
    let (run, losses) = (analysis.run, &analysis.losses);
    let rows = || finding.rows.iter().map(|row| &analysis.ranks.stragglers[*row]);
    let worst = &analysis.ranks.stragglers[finding.rows[0]];
    let (ranks, many) = (numbered("Rank", &finding.ranks), finding.ranks.len() > 1);
    let who = match (&finding.host, &run.processes[worst.process].host) {
        (Some(host), _) => format!("Host {} ({}) holds", shortened(host), ranks.to_lowercase()),
        _ if many => format!("{ranks} hold"),
        (_, Some(host)) if run.processes.iter().any(|other| other.host.as_ref() != Some(host)) => {
            format!("{ranks} on {} holds", shortened(host))
        }
        _ => format!("{ranks} holds"),
    };
    let which = if analysis.ranks.skips_steps { " with records" } else { "" };
    let of_steps = format!("{} of {}{which}", finding.steps, counted(analysis.ranks.steps as u64, "step"));
    let lead = match finding.pattern {
        StragglerPattern::Always => format!("{who} the job up all the time, in {of_steps}"),
        StragglerPattern::NowAndThen if finding.steps == 1 => {
            format!("{who} the job up in step {}", worst.steps[0].0)
        }
        StragglerPattern::NowAndThen => format!("{who} the job up now and then, in {of_steps}"),
        StragglerPattern::Moving => {
            format!("A stall moves from rank to rank, and hits {} ranks in {of_steps}", finding.ranks.len())
        }
    };
    let text = format!(
        "{lead}: {} {} {} longer than on the other ranks, {}.",
        phrases::functions(run, rows().map(|row| row.function)),
        if rows().all(|row| row.function == worst.function) { "takes" } else { "take" },
        duration(finding.cost_ns / finding.steps as u64),
        phrases::because(worst.cause),
    );
    let job_ns = (losses.span_ns / losses.processes.max(1) as u64).max(finding.cost_ns);
    let cost = format!(
        "That cost the job {}, {} of its time.",
        duration(finding.cost_ns),
        percent(finding.cost_ns, job_ns)
    );
    Sentence { text, details: vec![cost] }
}

pub fn is_rank_zero_work(analysis: &Analysis<'_>) -> Option<Sentence> {
    let row =
        analysis.ranks.rank_zero_work.first().filter(|row| analysis.losses.is_much_for_all(row.excess_ns))?;
    let text = format!(
        "Rank {} spends {} in {}, in {}, which most ranks do not. That is taken to be by design.",
        analysis.run.processes[row.process].rank,
        duration(row.excess_ns),
        quoted(analysis.run.name(row.function)),
        counted(row.steps.len() as u64, "step"),
    );
    Some(Sentence {
        text,
        details: waiting(analysis).filter(|_| analysis.ranks.findings.is_empty()).into_iter().collect(),
    })
}

fn waiting(analysis: &Analysis<'_>) -> Option<String> {
    let waits: Vec<_> =
        analysis.stall_analysis.costs.iter().filter(|cost| cost.role == Role::WaitedForRank).collect();
    let main = waits.iter().filter(|cost| cost.excess_ns >= waits[0].excess_ns / 5);
    let mut functions: Vec<_> = main.map(|cost| cost.worst.function).collect();
    if functions.is_empty() {
        let by_time = analysis.stall_analysis.functions.iter().map(|function| function.id);
        functions.extend(by_time.filter(|id| analysis.ranks.sync_points.contains(id)));
    }
    let names = phrases::functions(analysis.run, functions.into_iter());
    (!names.is_empty()).then(|| format!("The other ranks look slow in {names} only because they wait there."))
}

pub fn section(analysis: &Analysis<'_>, logs: &str) -> Option<Section> {
    let (run, ranks) = (analysis.run, &analysis.ranks);
    let mut blocks = Vec::new();
    if let Some(worst) = ranks.findings.first().map(|finding| &ranks.stragglers[finding.rows[0]]) {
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
        let [late, healthy] = [worst.process, worst.healthy].map(|id| run.processes[id].rank);
        let step = worst.steps.iter().max_by_key(|(_, ns)| *ns).map(|(step, _)| *step);
        let steps = step.filter(|step| *step >= 0 && ranks.matched_by.is_none());
        let steps = steps.map(|step| format!(" --steps {}-{}", (step - 1).max(0), step.saturating_add(1)));
        blocks.push(Block::Remedy {
            cause: None,
            text: format!("To see rank {late} beside rank {healthy}, which is healthy:"),
            line: format!(
                "funcmon convert {logs} --ranks {late},{healthy}{} -o straggler.json",
                steps.unwrap_or_default()
            ),
        });
    }
    let slower_groups = ranks.slower_groups.iter().take(MOST_UNLIKE);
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
        .then_some(Section { title: if ranks.findings.is_empty() { "Ranks" } else { "Stragglers" }, blocks })
}
