//! The report for a terminal.

use std::io::{self, Write};

use analysis::format::escape_control;
use comfy_table::{CellAlignment, presets};
use textwrap::{Options, WordSplitter};

use super::{Block, Document, Sentence, Table};

#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    /// Where sentences are wrapped. Without it each is one line, which suits `grep`.
    pub width: Option<usize>,
}

impl Style {
    fn bold(self, text: &str) -> String {
        paint(text, anstyle::Style::new().bold(), self.colour)
    }

    /// `lead` starts the first line, and the others are indented as far.
    fn wrap(self, lead: &str, text: &str) -> String {
        let Some(width) = self.width else { return format!("{lead}{}", escape_control(text)) };
        let indent = " ".repeat(lead.len());
        // Names, paths and flags stay whole, to be copied.
        let options = Options::new(width).break_words(false).word_splitter(WordSplitter::NoHyphenation);
        textwrap::fill(&escape_control(text), options.initial_indent(lead).subsequent_indent(&indent))
    }
}

pub fn paint(text: &str, style: anstyle::Style, colour: bool) -> String {
    if colour { format!("{style}{text}{style:#}") } else { text.into() }
}

pub fn write_opening(document: &Document, style: Style, out: &mut impl Write) -> io::Result<()> {
    for (index, Sentence { text, details }) in document.opening.iter().enumerate() {
        let text = style.wrap("", text);
        writeln!(out, "{}", if index == 0 { style.bold(&text) } else { text })?;
        details.iter().try_for_each(|detail| writeln!(out, "{}", style.wrap("  - ", detail)))?;
    }
    Ok(())
}

pub fn write(document: &Document, style: Style, out: &mut impl Write) -> io::Result<()> {
    write_opening(document, style, out)?;
    for section in &document.sections {
        writeln!(out, "\n{}", style.bold(section.title))?;
        for block in &section.blocks {
            match block {
                Block::Paragraph { text } => writeln!(out, "{}", style.wrap("  ", text))?,
                Block::Remedy { cause, text, line } => {
                    let label = cause.map(|cause| format!("{}: ", cause.name())).unwrap_or_default();
                    writeln!(
                        out,
                        "{}\n      {}",
                        style.wrap("  ", &(label + text)),
                        style.bold(&escape_control(line))
                    )?;
                }
                Block::Table(table) => write_table(table, out)?,
            }
        }
    }
    Ok(())
}

fn write_table(table: &Table, out: &mut impl Write) -> io::Result<()> {
    let mut drawn = comfy_table::Table::new();
    drawn.load_style(presets::NOTHING).set_header(table.columns.iter().map(|column| column.title));
    drawn
        .add_rows(table.rows.iter().take(table.shown).map(|row| row.iter().map(|cell| escape_control(cell))));
    for (drawn, column) in drawn.column_iter_mut().zip(&table.columns) {
        drawn.set_padding((2, 0));
        drawn.set_cell_alignment(if column.numeric { CellAlignment::Right } else { CellAlignment::Left });
    }
    writeln!(out, "{}", drawn.trim_fmt())?;
    match table.rows.len().saturating_sub(table.shown) as u64 + table.left_out {
        0 => Ok(()),
        more => writeln!(out, "  and {} more", indicatif::HumanCount(more)),
    }
}
