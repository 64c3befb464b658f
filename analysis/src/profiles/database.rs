//! Reads the SQLite form of Ascend PyTorch Profiler's and `msprof`'s output as events.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Row};

use super::event::{Event, LATEST_NS, TraceMetadata};

/// The categories of the device's work, of the calls of CANN's interface, and of the steps.
pub const COMPUTING: &str = "kernel";
pub const COMMUNICATION: &str = "communication_op";
pub const RUNTIME: &str = "cann_api";
pub const STEP: &str = "step";

/// The tables that each query needs. It gives `ph`, `pid`, `tid`, `name`, `cat`, start, end, `args` and `id`.
/// `($name x)` is the string that `x` stands for, and `$thread` the two halves of a `globalTid`.
const QUERIES: [(&[&str], &str); 8] = [
    (
        &["PYTORCH_API"],
        "SELECT 'X', $thread, ($name name),
                CASE WHEN type = 50003 THEN 'python_function' WHEN type = 50004 THEN 'user_annotation'
                     WHEN type IS NOT 50002 THEN 'cpu_op'
                     WHEN ($name name) LIKE 'Enqueue%' THEN 'enqueue' ELSE 'dequeue' END,
                startNs, endNs,
                json_patch('{}', json_object('Input Dims', ($name inputShapes), 'Input type', ($name inputDtypes))), ''
         FROM PYTORCH_API",
    ),
    (&["CANN_API"], "SELECT 'X', $thread, ($name name), '$runtime', startNs, endNs, '', '' FROM CANN_API"),
    (
        &["MSTX_EVENTS"],
        "SELECT 'X', $thread, ($name message), 'user_annotation', startNs, coalesce(endNs, startNs), '', ''
         FROM MSTX_EVENTS",
    ),
    (&["GC_RECORD"], "SELECT 'X', $thread, 'GC', 'GC', startNs, endNs, '', '' FROM GC_RECORD"),
    (&["STEP_TIME"], "SELECT 'X', 'Steps', 'Steps', 'Step ' || id, '$step', startNs, endNs, '', '' FROM STEP_TIME"),
    (
        &["TASK"],
        "SELECT 'X', 'NPU ' || deviceId, 'Stream ' || streamId, coalesce(($name c.name), ($name TASK.taskType)),
                CASE WHEN c.globalTaskId IS NULL THEN 'task' ELSE '$computing' END, startNs, endNs,
                json_object('Task Type', ($name TASK.taskType), 'Task Id', taskId), ''
         FROM TASK LEFT JOIN $computed c ON c.globalTaskId = TASK.globalTaskId",
    ),
    (
        &["COMMUNICATION_OP"],
        "SELECT 'X', 'NPU ' || $device, 'Communication ' || coalesce(($name groupName), ''), ($name opName),
                '$communication', startNs, endNs, '', ''
         FROM COMMUNICATION_OP",
    ),
    (
        &["TASK", "CANN_API"],
        "SELECT 's', $thread, 'HostToDevice', 'HostToDevice', CANN_API.startNs, CANN_API.startNs, '', TASK.rowid
         FROM TASK JOIN CANN_API USING (connectionId)
         UNION ALL
         SELECT 'f', 'NPU ' || deviceId, 'Stream ' || TASK.streamId, 'HostToDevice', 'HostToDevice',
                TASK.startNs, TASK.startNs, '', TASK.rowid
         FROM TASK JOIN CANN_API USING (connectionId)",
    ),
];

/// Columns that some versions lack. They read as null there.
const OPTIONAL_COLUMNS: [&str; 9] = [
    "type",
    "inputShapes",
    "inputDtypes",
    "taskType",
    "streamId",
    "taskId",
    "groupName",
    "opName",
    "connectionId",
];

/// A database with none of the profilers' tables has no event.
pub fn read(
    path: &Path,
    envelope: &mut TraceMetadata,
    mut visit: impl FnMut(&Event<'_>) -> Result<()>,
) -> Result<()> {
    let database = Database::open(path).map_err(damaged)?;
    envelope.host = database.single("HOST_INFO", "hostName");
    envelope.rank = database.single("RANK_DEVICE_MAP", "rankId").and_then(|rank| rank.parse().ok());
    for (tables, query) in QUERIES.iter().filter(|(tables, _)| tables.iter().all(|table| database.has(table)))
    {
        let mut statement =
            database.connection.prepare(&database.complete(query, tables)).map_err(|error| {
                anyhow!(
                    "its table {} is not as funcmon knows it ({}); export the profile as text",
                    tables[0],
                    brief(&error)
                )
            })?;
        let mut rows = statement.query([]).map_err(damaged)?;
        while let Some(row) = rows.next().map_err(damaged)? {
            match event(row) {
                Some(event) => visit(&event)?,
                None => envelope.skipped += 1,
            }
        }
    }
    Ok(())
}

struct Database {
    connection: Connection,
    /// Views are left out: they could compute for ever.
    tables: HashSet<String>,
}

impl Database {
    fn open(path: &Path) -> rusqlite::Result<Self> {
        // As immutable, it gets no lock and no file beside it.
        let escaped: String = path.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI;
        let connection = Connection::open_with_flags(format!("file:{escaped}?immutable=1"), flags)?;
        let mut names = connection.prepare("SELECT name FROM sqlite_master WHERE type = 'table'")?;
        let tables = names.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?;
        drop(names);
        Ok(Self { connection, tables })
    }

    fn has(&self, table: &str) -> bool {
        self.tables.contains(table)
    }

    fn has_column(&self, table: &str, column: &str) -> bool {
        self.has(table) && self.connection.column_exists(None, table, column).unwrap_or(false)
    }

    fn single(&self, table: &str, column: &str) -> Option<String> {
        let query = format!("SELECT CAST({column} AS TEXT) FROM {table} LIMIT 1");
        self.has(table).then(|| self.connection.query_row(&query, [], |row| row.get(0)).ok())?
    }

    /// Fits a query to the tables and columns that this version has.
    fn complete(&self, query: &str, tables: &[&str]) -> String {
        let device = match () {
            () if self.has_column("COMMUNICATION_OP", "deviceId") => "deviceId",
            () if self.has("TASK") => "coalesce((SELECT deviceId FROM TASK LIMIT 1), 0)",
            () => "0",
        };
        let computed = match () {
            () if self.has_column("COMPUTE_TASK_INFO", "name") => "COMPUTE_TASK_INFO",
            () if self.has("COMPUTE_TASK_INFO") => {
                "(SELECT globalTaskId, NULL AS name FROM COMPUTE_TASK_INFO)"
            }
            () => "(SELECT NULL AS globalTaskId, NULL AS name)",
        };
        let strings =
            if self.has("STRING_IDS") { "STRING_IDS" } else { "(SELECT NULL AS id, NULL AS value)" };
        let query = (query.replace("$name", &format!("SELECT value FROM {strings} WHERE id =")))
            .replace("$thread", "globalTid >> 32, globalTid & 0xffffffff")
            .replace("$device", device)
            .replace("$computed", computed)
            .replace("$computing", COMPUTING)
            .replace("$communication", COMMUNICATION)
            .replace("$runtime", RUNTIME)
            .replace("$step", STEP);
        let completed = tables.iter().map(|table| {
            let missing = OPTIONAL_COLUMNS.iter().filter(|column| !self.has_column(table, column));
            let nulls: String = missing.map(|column| format!(", NULL AS {column}")).collect();
            format!("{table} AS NOT MATERIALIZED (SELECT rowid AS rowid, *{nulls} FROM main.{table})")
        });
        format!("WITH {} {query}", completed.collect::<Vec<_>>().join(", "))
    }
}

fn event<'a>(row: &'a Row<'_>) -> Option<Event<'a>> {
    let text = |column: usize| match row.get_ref(column) {
        Ok(ValueRef::Text(bytes)) => String::from_utf8_lossy(bytes),
        Ok(ValueRef::Integer(number)) => number.to_string().into(),
        _ => "".into(),
    };
    let time = |column| text(column).parse().ok().filter(|ns| (0..LATEST_NS).contains(ns));
    let start_ns: i64 = time(5)?;
    Some(Event {
        phase: *text(0).as_bytes().first()?,
        pid: text(1),
        tid: text(2),
        name: text(3),
        category: text(4),
        start_ns,
        duration_ns: (time(6)? - start_ns).max(0),
        args: row.get_ref(7).ok()?.as_str().unwrap_or_default(),
        id: text(8),
        binds_enclosing: true,
    })
}

fn damaged(error: rusqlite::Error) -> anyhow::Error {
    anyhow!("the database is cut short or damaged ({}); copy or export it again", brief(&error))
}

/// Without the query, which rusqlite would add.
fn brief(error: &rusqlite::Error) -> String {
    match error {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        other => other.to_string(),
    }
}
