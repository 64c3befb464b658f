//! What a check found, and what to do about it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Ok,
    Warning,
    /// This host does not show it.
    Unknown,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub evidence: String,
    /// Mostly lines to type.
    pub remedy: Vec<String>,
    /// The remedy's form there, where it differs.
    pub docker: Option<String>,
    pub kubernetes: Option<String>,
}

impl Finding {
    fn new(check: &'static str, verdict: Verdict, evidence: String) -> Self {
        Self { check, verdict, evidence, remedy: Vec::new(), docker: None, kubernetes: None }
    }

    pub fn ok(check: &'static str, evidence: impl Into<String>) -> Self {
        Self::new(check, Verdict::Ok, evidence.into())
    }

    pub fn unknown(check: &'static str, why: impl Into<String>) -> Self {
        Self::new(check, Verdict::Unknown, why.into())
    }

    /// A warning that has no remedy.
    pub fn lack(check: &'static str, evidence: impl Into<String>) -> Self {
        Self::new(check, Verdict::Warning, evidence.into())
    }

    pub fn warning(check: &'static str, evidence: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::lack(check, evidence).and(remedy)
    }

    pub fn and(mut self, remedy: impl Into<String>) -> Self {
        self.remedy.push(remedy.into());
        self
    }

    pub fn in_containers(self, docker: impl Into<String>, kubernetes: impl Into<String>) -> Self {
        Self { docker: Some(docker.into()), kubernetes: Some(kubernetes.into()), ..self }
    }

    /// For a setting of the kernel, which no container can change for itself.
    pub fn host_wide(self) -> Self {
        self.in_containers("run that on the host", "run that on the node, or from a privileged DaemonSet")
    }
}
