//! Standard error, for progress and warnings, and what a terminal can show.

use std::io::{IsTerminal, Write};

use analysis::format::escape_control;
use anstyle::AnsiColor;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::document::text::{Style, paint};

/// Longer lines are hard to read, however wide the terminal.
const WIDEST_TEXT: u16 = 110;

/// Whether `stream` is a terminal that takes escape codes.
pub fn can_draw(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// Whether `stream` is a terminal whose user wants colour.
pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    can_draw(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn style(stream: &impl IsTerminal) -> Style {
    let columns = || {
        ratatui::crossterm::terminal::size().ok().map(|(columns, _)| columns).filter(|columns| *columns > 0)
    };
    let width = stream.is_terminal().then(|| usize::from(columns().unwrap_or(WIDEST_TEXT).min(WIDEST_TEXT)));
    Style { colour: wants_colour(stream), width }
}

/// Each of these prints one line, whatever the text holds.
pub fn note(text: &str) {
    say(anstyle::Style::new(), "", text);
}

pub fn warn(text: &str) {
    say(AnsiColor::Yellow.on_default().bold(), "warning: ", text);
}

pub fn fail(text: &str) {
    say(AnsiColor::Red.on_default().bold(), "error: ", text);
}

/// The same on standard output.
pub fn result(text: &str) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", escape_control(text))
}

fn say(style: anstyle::Style, label: &str, text: &str) {
    let mut stream = std::io::stderr();
    let label = paint(label, style, wants_colour(&stream));
    // There is nowhere left to say that this failed.
    let _ = stream.write_all(format!("funcmon: {label}{}\n", escape_control(text)).as_bytes());
}

/// A bar over `bytes`, which shows only on a terminal and goes when it is dropped.
pub fn progress(action: &'static str, bytes: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(bytes).with_style(style).with_message(action).with_finish(ProgressFinish::AndClear)
}
