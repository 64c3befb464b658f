//! The export's folder. Files are made aside, and take their places only when all of them are whole.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

pub const CALLS: &str = "calls";
pub const STEPS: &str = "steps";
pub const TOTALS: &str = "totals";
pub const STACKS: &str = "stacks";
const TABLES: [&str; 4] = [CALLS, STEPS, TOTALS, STACKS];

pub struct Folder {
    path: PathBuf,
    aside: TempDir,
}

impl Folder {
    pub fn create(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        Ok(Self { path: path.into(), aside: tempfile::Builder::new().prefix(".funcmon-").tempdir_in(path)? })
    }

    /// Only a Parquet file is ever replaced, so never a log.
    pub fn file(&self, table: &str, id: &str) -> io::Result<File> {
        let (place, mut mark) = (self.place(table, id), [0; 4]);
        match File::open(&place).and_then(|mut file| file.read_exact(&mut mark)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
            _ if mark == *b"PAR1" => {}
            _ => {
                return Err(io::Error::other(format!("{} is in the way, and is no export", place.display())));
            }
        }
        File::create_new(self.aside(table, id))
    }

    pub fn finish(self, ids: &[String]) -> io::Result<()> {
        TABLES.into_iter().try_for_each(|table| fs::create_dir_all(self.path.join(table)))?;
        let mut files = ids.iter().flat_map(|id| TABLES.map(|table| (table, id)));
        files.try_for_each(|(table, id)| fs::rename(self.aside(table, id), self.place(table, id)))
    }

    fn place(&self, table: &str, id: &str) -> PathBuf {
        self.path.join(table).join(format!("{id}.parquet"))
    }

    fn aside(&self, table: &str, id: &str) -> PathBuf {
        self.aside.path().join(format!("{id}.{table}.tmp"))
    }
}
