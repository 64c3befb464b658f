//! The findings as a page for the terminal.

use std::io::{self, Write};

use analysis::format::{counted, escape_control};
use anstyle::{AnsiColor, Style};
use host::doctor::{Diagnosis, Finding, Verdict};

use crate::document::text::paint;

/// Evidence is wrapped to this many characters. A remedy never is: it is there to be copied.
const EVIDENCE_WIDTH: usize = 84;
const INDENT: usize = 26;

pub fn write(out: &mut impl Write, diagnosis: &Diagnosis, colour: bool) -> io::Result<()> {
    let sections =
        [("What funcmon can measure", &diagnosis.measuring), ("What can cause jitter", &diagnosis.jitter)];
    for (title, findings) in sections {
        writeln!(out, "{title}")?;
        findings.iter().try_for_each(|finding| write_finding(out, finding, colour))?;
        writeln!(out)?;
    }
    match diagnosis.jitter.iter().filter(|finding| finding.verdict == Verdict::Warning).count() {
        0 => writeln!(out, "No source of jitter was found."),
        count => {
            writeln!(out, "Found {} of jitter. Nothing was changed.", counted(count as u64, "likely source"))
        }
    }
}

fn write_finding(out: &mut impl Write, finding: &Finding, colour: bool) -> io::Result<()> {
    let (style, verdict) = match finding.verdict {
        Verdict::Ok => (AnsiColor::Green.on_default(), "ok"),
        Verdict::Warning => (AnsiColor::Yellow.on_default().bold(), "warning"),
        Verdict::Unknown => (Style::new().dimmed(), "unknown"),
    };
    let verdict = paint(&format!("{verdict:7}"), style, colour);
    let evidence = wrapped(&finding.evidence, EVIDENCE_WIDTH, INDENT);
    writeln!(out, "  {verdict} {:15} {evidence}", finding.check)?;

    let remedy =
        finding.remedy.iter().enumerate().map(|(index, line)| (if index == 0 { "fix:" } else { "" }, line));
    let elsewhere = [("Docker:", &finding.docker), ("Kubernetes:", &finding.kubernetes)];
    for (label, line) in
        remedy.chain(elsewhere.into_iter().filter_map(|(label, line)| Some((label, line.as_ref()?))))
    {
        writeln!(out, "{label:>width$} {}", escape_control(line), width = INDENT - 1)?;
    }
    Ok(())
}

/// Breaks lines at spaces alone, so that names and paths stay whole.
pub fn wrapped(text: &str, width: usize, indent: usize) -> String {
    let options =
        textwrap::Options::new(width).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::wrap(&escape_control(text), options).join(&format!("\n{:indent$}", ""))
}
