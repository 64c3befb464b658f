//! Whole outputs of the commands for stored logs. After a change that is meant, run `cargo insta review`.

use std::path::Path;
use std::process::Command;

use parquet::file::reader::SerializedFileReader;

/// Each case's name, and its logs under `tests/fixtures`.
const CASES: [(&str, &str); 8] = [
    ("nested", "release-0.1/nested"),
    ("training", "release-0.1/training"),
    ("ranks", "release-0.1/ranks"),
    ("format_1", "formats/1"),
    ("original_threads", "original-logs/threads_names_nesting"),
    ("original_ranks", "original-logs/ddp_2ranks"),
    ("steps_ranks", "steps/ranks"),
    ("steps_workers", "steps/workers"),
];

/// Standard output, then standard error.
fn funcmon(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_funcmon"))
        .args(arguments)
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures"))
        .env("TZ", "UTC")
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// The rows of all files in the folder, in an order that does not depend on their names.
fn rows(folder: &Path) -> String {
    let rows_of_file = |entry: std::io::Result<std::fs::DirEntry>| -> String {
        let reader = SerializedFileReader::try_from(entry.unwrap().path().as_path()).unwrap();
        reader.into_iter().map(|row| format!("{}\n", row.unwrap())).collect()
    };
    let mut files: Vec<_> = folder.read_dir().unwrap().map(rows_of_file).collect();
    files.sort();
    files.concat()
}

#[test]
fn report() {
    for (name, logs) in CASES {
        insta::assert_snapshot!(format!("report_{name}"), funcmon(&["report", logs]));
        insta::assert_snapshot!(format!("report_json_{name}"), funcmon(&["report", logs, "--json"]));
    }
}

#[test]
fn report_with_a_profile() {
    let arguments = ["report", "h100_pair", "--with", "h100_pair/torch_trace.json.gz"];
    insta::assert_snapshot!("report_profile", funcmon(&arguments));
}

#[test]
fn top() {
    // A stored log is as old as its checkout, so a process that never ended may seem alive or dead.
    for (name, logs) in &CASES[..3] {
        insta::assert_snapshot!(format!("top_{name}"), funcmon(&["top", logs, "--once"]));
    }
}

#[test]
fn compare() {
    let arguments = ["compare", "release-0.1/training", "release-0.1/ranks"];
    insta::assert_snapshot!("compare", funcmon(&arguments));
    insta::assert_snapshot!("compare_json", funcmon(&[&arguments[..], &["--json"]].concat()));
}

#[test]
fn trace_and_export() {
    for (name, logs) in [CASES[0], CASES[3], CASES[4]] {
        insta::assert_snapshot!(format!("trace_{name}"), funcmon(&["convert", logs, "-o", "-"]));
        let folder = tempfile::tempdir().unwrap();
        funcmon(&["export", logs, "-o", folder.path().to_str().unwrap()]);
        for table in ["calls", "totals"] {
            insta::assert_snapshot!(format!("export_{table}_{name}"), rows(&folder.path().join(table)));
        }
    }
}
