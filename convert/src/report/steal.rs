//! Says once what a hypervisor took, beside the first finding that it may have caused or else by itself.

use analysis::Analysis;
use analysis::format::{percent, quoted};
use analysis::steal::WorstSteal;

use crate::document::Sentence;

/// `sentences` has one for each finding.
pub fn add_doubts(analysis: &Analysis<'_>, sentences: &mut [Sentence]) {
    let Some(worst) = &analysis.steal else { return };
    for (nth, position) in doubtful(analysis, worst).enumerate() {
        sentences[position].details.push(match nth {
            0 => format!(
                "This may not be the job's doing. {}, which looks like more work or a longer sleep.",
                taken(analysis, worst)
            ),
            _ => "The hypervisor may have caused this too.".into(),
        });
    }
}

pub fn sentence(analysis: &Analysis<'_>) -> Option<Sentence> {
    let worst = analysis.steal.as_ref()?;
    (worst.is_heavy() && doubtful(analysis, worst).next().is_none()).then(|| {
        format!("{}. A machine with dedicated cores would be faster.", taken(analysis, worst)).into()
    })
}

fn doubtful(analysis: &Analysis<'_>, worst: &WorstSteal<'_>) -> impl Iterator<Item = usize> {
    (0..analysis.findings.len())
        .filter(|at| worst.may_explain(&analysis.findings[*at], analysis.time.busy_ns))
}

fn taken(analysis: &Analysis<'_>, worst: &WorstSteal<'_>) -> String {
    let has_others = analysis.run.job_processes().any(|(_, other)| other.host != worst.process.host);
    let host = worst.process.host.as_deref().filter(|_| has_others);
    format!(
        "A hypervisor took {} of the cores' busy time{} during the run",
        percent(worst.steal.stolen_ns, worst.steal.busy_ns),
        host.map(|host| format!(" on {}", quoted(host))).unwrap_or_default()
    )
}
