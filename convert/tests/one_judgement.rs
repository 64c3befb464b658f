//! The report, the trace, the export and `top` give every call the same verdict and cause.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use analysis::live::JobState;
use analysis::read::{Logs, RunChoice};
use log_format::{Part, Parts};
use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

const MS: u64 = 1_000_000;

/// Each slow call's name, start and cause.
type Verdicts = BTreeSet<(String, u64, String)>;

/// What a call's own code loses, if anything.
type Delay = Option<(Part, u64)>;

#[derive(Clone, Copy, Debug)]
enum Form {
    WithHeader,
    Bare,
    Original,
}

/// In each step `outer` calls `middle`, which calls `inner`.
fn log(form: Form, steps: &[[Delay; 3]]) -> String {
    let date = "[2026-03-01 12:00:00,123]";
    let mut text = String::new();
    if matches!(form, Form::WithHeader) {
        writeln!(text, r#"{date}[META][funcmon] {{"kind":"header","format":1,"log_id":"a","pid":7}}"#)
            .unwrap();
    }
    let mut start_ns = 1000 * MS;
    for (step, delays) in steps.iter().enumerate() {
        let mut parts = Parts::default();
        for (level, (name, delay)) in ["inner", "middle", "outer"].iter().zip(delays).enumerate() {
            parts[Part::Cpu] += 2 * MS;
            delay.iter().for_each(|(part, ms)| parts[*part] += ms * MS);
            let (source, mut extra) = match form {
                Form::Original => ("function_monitor.py:1", format!("event-task-clock:{}", parts[Part::Cpu])),
                _ => {
                    ("funcmon", parts.iter().map(|(part, ns)| format!("{}_ns:{ns};", part.name())).collect())
                }
            };
            if source == "funcmon" {
                write!(extra, "{}step:{step}", if step == 0 { "first:1;" } else { "" }).unwrap();
            }
            let (start_us, duration_us) = ((start_ns - level as u64 * MS) / 1000, parts.total() / 1000);
            writeln!(
                text,
                "{date}[INFO][{source}] name:{name} start:{start_us}.000 duration:{duration_us}.000 rankId:0 pid:7 \
                 pname:python tid:7 tname:MainThread extraInfo:{extra}"
            )
            .unwrap();
        }
        start_ns += parts.total();
    }
    text
}

fn funcmon(folder: &Path, arguments: &str) -> Value {
    let command =
        Command::new(env!("CARGO_BIN_EXE_funcmon")).args(arguments.split(' ')).current_dir(folder).output();
    serde_json::from_slice(&command.unwrap().stdout).unwrap_or_default()
}

fn verdict(name: &Value, start_ns: u64, cause: &Value) -> Option<(String, u64, String)> {
    Some((name.as_str()?.into(), start_ns, cause.as_str()?.into()))
}

fn of_report(folder: &Path) -> Verdicts {
    let report = funcmon(folder, "report a.log --json");
    let calls = report["slow_calls"].as_array().unwrap().iter();
    calls.filter_map(|call| verdict(&call["name"], call["start_ns"].as_u64()?, &call["cause"])).collect()
}

fn of_trace(folder: &Path) -> Verdicts {
    let trace = funcmon(folder, "convert a.log --clock raw -o -");
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let start_ns = |event: &Value| Some(event["ts"].as_f64()? as u64 * 1000);
    events.filter_map(|event| verdict(&event["name"], start_ns(event)?, &event["args"]["cause"])).collect()
}

fn of_export(folder: &Path) -> Verdicts {
    funcmon(folder, "export a.log -o export");
    let file = folder.join("export/calls").read_dir().unwrap().next().unwrap().unwrap().path();
    let rows = SerializedFileReader::try_from(file.as_path()).unwrap().into_iter().map(Result::unwrap);
    let slow_call = |row: parquet::record::Row| {
        let column =
            |name: &str| row.get_column_iter().find(|(column, _)| *column == name).unwrap().1.clone();
        match ["slow", "name", "start_ns", "cause"].map(column) {
            [Field::Bool(true), Field::Str(name), Field::Long(start), Field::Str(cause)] => {
                Some((name, start as u64, cause))
            }
            [Field::Bool(false), _, _, Field::Null] => None,
            other => panic!("{other:?}"),
        }
    };
    rows.filter_map(slow_call).collect()
}

/// The screen has room for only some of the slow calls, so this takes them from what it draws.
fn of_top(folder: &Path) -> Verdicts {
    let logs = Logs::open(&[folder.join("a.log")], &RunChoice::All).unwrap();
    let state = JobState::of(&logs, &mut Default::default(), |_| {}, |_| {}).unwrap();
    let calls = state.slow_calls.iter();
    calls
        .map(|call| (state.run.name(call.function).into(), call.start_ns, call.cause.name().into()))
        .collect()
}

fn delay() -> impl Strategy<Value = Delay> {
    prop::option::weighted(0.12, (prop::sample::select(Part::ALL.to_vec()), 1..200u64))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn all_outputs_agree(
        form in prop_oneof![Just(Form::WithHeader), Just(Form::Bare), Just(Form::Original)],
        mut steps in prop::collection::vec([delay(), delay(), delay()], 30..60),
    ) {
        steps[20] = [Some((Part::Gc, 300)), None, Some((Part::Blocked, 150))];
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.log"), log(form, &steps)).unwrap();
        let reported = of_report(folder.path());
        prop_assert!(reported.len() >= 2);
        prop_assert_eq!(&of_trace(folder.path()), &reported);
        prop_assert_eq!(&of_export(folder.path()), &reported);
        prop_assert_eq!(&of_top(folder.path()), &reported);
    }
}
