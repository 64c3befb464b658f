//! How far behind each rank was in each step, at a size that a screen can show.

use super::members::ComparedRanks;
use super::table::StepTable;
use crate::run::Run;

const MOST_ROWS: usize = 128;
const MOST_COLUMNS: usize = 240;

/// A cell that stands for many ranks or steps shows the worst of them, so one straggler never fades.
#[derive(Debug)]
pub struct HeatMap {
    /// The first and the last rank of each row, and step of each column.
    pub rows: Vec<(i64, i64)>,
    pub columns: Vec<(i64, i64)>,
    /// Row after row: milliseconds behind the ranks that do like work, and the rank that was.
    pub cells: Vec<Option<(f32, i64)>>,
    ranks: Vec<i64>,
    steps_per_column: usize,
}

impl HeatMap {
    pub(super) fn new(run: &Run, members: &ComparedRanks) -> Self {
        let ranks: Vec<_> = members.processes.iter().map(|id| run.processes[*id].rank).collect();
        let ends = |values: &[i64], each: usize| -> Vec<_> {
            values.chunks(each.max(1)).map(|bin| (bin[0], bin[bin.len() - 1])).collect()
        };
        let steps_per_column = members.steps.len().div_ceil(MOST_COLUMNS);
        let (rows, columns) =
            (ends(&ranks, ranks.len().div_ceil(MOST_ROWS)), ends(&members.steps, steps_per_column));
        Self { cells: vec![None; rows.len() * columns.len()], rows, columns, ranks, steps_per_column }
    }

    pub(super) fn add(&mut self, table: &StepTable, ranks: &[usize], behind_ms: &[f32]) {
        let ranks_per_row = self.ranks.len().div_ceil(MOST_ROWS);
        for (rank, behind_ms) in ranks.iter().zip(behind_ms.chunks(table.steps())) {
            let row = &mut self.cells[rank / ranks_per_row * self.columns.len()..];
            for (step, ms) in table.window.clone().zip(behind_ms).filter(|(_, ms)| !ms.is_nan()) {
                let cell = &mut row[step / self.steps_per_column];
                if cell.is_none_or(|(worst_ms, _)| *ms > worst_ms) {
                    *cell = Some((*ms, self.ranks[*rank]));
                }
            }
        }
    }
}
