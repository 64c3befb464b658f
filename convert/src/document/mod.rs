//! Sentences and tables, as the terminal and the page both show them.

pub mod text;

use analysis::cause::Cause;
use serde::Serialize;

/// Every string in it is plain text, which may hold anything that a user wrote.
#[derive(Debug, Default, Serialize)]
pub struct Document {
    /// The answer, the most pressing first.
    pub opening: Vec<Sentence>,
    pub sections: Vec<Section>,
}

#[derive(Debug, Default, Serialize)]
pub struct Sentence {
    pub text: String,
    /// Lines under it.
    pub details: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

#[derive(Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Block {
    Paragraph {
        text: String,
    },
    /// Text that leads up to a line to type.
    Remedy {
        cause: Option<Cause>,
        text: String,
        line: String,
    },
    Table(Table),
}

#[derive(Debug, Serialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
    /// How many rows the text shows. The page has them all.
    pub shown: usize,
    /// Rows that neither has.
    pub left_out: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Column {
    pub title: &'static str,
    pub numeric: bool,
}

impl Table {
    /// The most rows that the page has.
    pub const MOST_ROWS: usize = 200;

    /// A title that starts with `>` is a column of numbers. Columns with nothing in them are left out.
    pub fn new<const N: usize>(
        titles: [&'static str; N],
        shown: usize,
        rows: impl ExactSizeIterator<Item = [String; N]>,
    ) -> Self {
        let left_out = rows.len().saturating_sub(Self::MOST_ROWS) as u64;
        let rows: Vec<_> = rows.take(Self::MOST_ROWS).collect();
        let used: Vec<_> = (0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
        let column = |title: &'static str| Column {
            title: title.trim_start_matches('>'),
            numeric: title.starts_with('>'),
        };
        Self {
            columns: used.iter().map(|index| column(titles[*index])).collect(),
            rows: rows.iter().map(|row| used.iter().map(|index| row[*index].clone()).collect()).collect(),
            shown,
            left_out,
        }
    }
}

impl Section {
    /// `None` if the table has no rows.
    pub fn of_table(title: &'static str, table: Table) -> Option<Self> {
        (!table.rows.is_empty()).then(|| Self { title, blocks: vec![Block::Table(table)] })
    }
}

impl From<String> for Sentence {
    fn from(text: String) -> Self {
        Self { text, details: Vec::new() }
    }
}
