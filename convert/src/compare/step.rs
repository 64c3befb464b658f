//! The step's change in words and as a table.

use analysis::compare::{StepChange, Verdict};
use analysis::format::{duration, quoted, shortened};

use super::text::{how_much, line_that_grew};
use crate::document::{Section, Table};
use crate::phrases;

pub fn sentence(step: &StepChange) -> String {
    let change = &step.change;
    let verdict = match (change.own_ratio.filter(|_| change.verdict != Verdict::HostLoad), change.cause) {
        (Some(ratio), Some(cause)) if ratio > 1.0 => {
            format!("takes {}, {}", how_much(ratio), phrases::because(cause))
        }
        (Some(ratio), _) => format!("takes {}", how_much(ratio)),
        _ if change.verdict == Verdict::HostLoad => "moved with the host's load".into(),
        _ if change.noise.is_none() => "cannot be judged".into(),
        _ => "is the same within noise".into(),
    };
    let [base, new] = [change.base, change.new].map(|it| [it.mean_ns, it.p50_ns, it.p99_ns].map(duration));
    let mover = step.mover().filter(|_| change.verdict != Verdict::HostLoad).map(|share| {
        let [was, is] = [share.base_ns, share.new_ns].map(duration);
        format!(" {} moved most: {is} a step against {was}.", quoted(&share.name))
    });
    format!(
        "{} {verdict}: mean {} against {}, median {} against {}, p99 {} against {}.{}{}",
        quoted(&change.name),
        new[0],
        base[0],
        new[1],
        base[1],
        new[2],
        base[2],
        mover.unwrap_or_default(),
        line_that_grew(change),
    )
}

pub fn section(step: &StepChange) -> Option<Section> {
    let rows = step.breakdown.iter().map(|share| {
        let sign = if share.moved_ns() < 0 { '-' } else { '+' };
        [
            shortened(&share.name).into(),
            duration(share.base_ns),
            duration(share.new_ns),
            format!("{sign}{}", duration(share.moved_ns().unsigned_abs())),
        ]
    });
    Section::of_table("The mean step", Table::new(["spent in", ">BASE", ">NEW", ">change"], 12, rows))
}
