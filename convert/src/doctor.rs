//! The findings as a page for the terminal.

use std::io::{self, Write};

use analysis::format::{counted, escape_control};
use host::doctor::{Examination, Finding, Verdict};

/// Evidence is wrapped to this many characters. A remedy never is: it is there to be copied.
const EVIDENCE_WIDTH: usize = 84;
const INDENT: usize = 26;

pub fn write(out: &mut impl Write, examination: &Examination, colour: bool) -> io::Result<()> {
    let sections = [
        ("What funcmon can measure", &examination.measuring),
        ("What can cause jitter", &examination.jitter),
    ];
    for (title, findings) in sections {
        writeln!(out, "{title}")?;
        findings.iter().try_for_each(|finding| write_finding(out, finding, colour))?;
        writeln!(out)?;
    }
    match examination.jitter.iter().filter(|finding| finding.verdict == Verdict::Warning).count() {
        0 => writeln!(out, "No source of jitter was found."),
        count => {
            writeln!(out, "Found {} of jitter. Nothing was changed.", counted(count as u64, "likely source"))
        }
    }
}

fn write_finding(out: &mut impl Write, finding: &Finding, colour: bool) -> io::Result<()> {
    let (style, verdict) = match finding.verdict {
        Verdict::Ok => ("\x1b[32m", "ok"),
        Verdict::Warning => ("\x1b[1;33m", "warning"),
        Verdict::Unknown => ("\x1b[2m", "unknown"),
    };
    let (style, reset) = if colour { (style, "\x1b[0m") } else { ("", "") };
    let evidence = wrapped(&finding.evidence, EVIDENCE_WIDTH, INDENT);
    writeln!(out, "  {style}{verdict:7}{reset} {:15} {evidence}", finding.check)?;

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
