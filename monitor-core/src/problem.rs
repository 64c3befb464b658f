//! Why something cannot be measured, and what to do about it.

use std::fmt;

/// The capability that opens perf, as remedies name it, and how containers are given it.
pub const CAP_PERFMON: &str = "CAP_PERFMON";
pub const GRANT_IN_DOCKER: &str = "--cap-add PERFMON";
pub const GRANT_IN_KUBERNETES: &str = "securityContext.capabilities.add";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problem {
    pub reason: String,
    pub remedy: Option<String>,
    /// [`CAP_PERFMON`] would help, so the remedy has a form for Docker and one for Kubernetes.
    pub needs_perfmon: bool,
}

impl Problem {
    pub fn new(reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..Self::from(reason) }
    }

    pub(crate) fn needing_perfmon(self) -> Self {
        Self { needs_perfmon: true, ..self }
    }

    pub(crate) fn no_descriptors() -> Self {
        Self::new("funcmon's quarter of the descriptor limit is used up", "raise it with `ulimit -n`")
    }
}

impl<Text: Into<String>> From<Text> for Problem {
    fn from(reason: Text) -> Self {
        Self { reason: reason.into(), ..Self::default() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.remedy.iter().fold(self.reason.clone(), |reason, remedy| reason + "; " + remedy);
        let grant = format!("{CAP_PERFMON} (Docker: {GRANT_IN_DOCKER}; Kubernetes: {GRANT_IN_KUBERNETES})");
        out.write_str(&text.replacen(CAP_PERFMON, &grant, self.needs_perfmon.into()))
    }
}

/// The remedy for a misspelt name.
pub(crate) fn nearest(wrong: &str, known: &[String]) -> String {
    let wrong: String = wrong.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase());
    match known.iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((likeness, name)) if likeness >= 0.4 => format!("did you mean {name}?"),
        _ => "`funcmon events` lists this host's events".into(),
    }
}
