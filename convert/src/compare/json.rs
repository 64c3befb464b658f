//! `compare --json`. Scripts read these keys, so each is kept for ever.

use analysis::compare::{Change, Comparison, Figures, Verdict};
use serde_json::{Value, json};

use crate::report::json::ms;

pub fn of(comparison: &Comparison, warnings: &[String]) -> Value {
    let brief =
        |change: &Change| json!({"name": change.name, "ratio": change.ratio(), "cause": change.cause});
    let names =
        |functions: &[(String, Figures)]| functions.iter().map(|(name, _)| name.clone()).collect::<Value>();
    json!({
        "regressions": comparison.with(Verdict::Regression).map(brief).collect::<Value>(),
        "improvements": comparison.with(Verdict::Improvement).map(brief).collect::<Value>(),
        "functions": comparison.changes.iter().map(function).collect::<Value>(),
        "added": names(&comparison.added),
        "removed": names(&comparison.removed),
        "differences": comparison.differences,
        "warnings": warnings,
    })
}

fn function(change: &Change) -> Value {
    let figures = |it: Figures| json!({"calls": it.calls, "p50_ms": ms(it.p50_ns), "p99_ms": ms(it.p99_ns)});
    json!({
        "name": change.name,
        "verdict": change.verdict,
        "base": figures(change.base),
        "new": figures(change.new),
        "ratio": change.ratio(),
        "own_ratio": change.own_ratio,
        "p99_ratio": change.tail_ratio(),
        "noise": change.noise,
        "cause": change.cause,
        "may_be_the_host": change.may_be_the_host,
        "through": change.through,
        "part": change.part.map(|(part, ns)| json!({"name": part.name(), "change_ms": ns as f64 / 1e6})),
        "count": change.count.as_ref().map(|(name, base, new)| json!({"name": name, "base": base, "new": new})),
    })
}
