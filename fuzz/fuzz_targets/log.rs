//! Any bytes as a log: they are refused, or give valid JSON with one event for each record.
//!
//! `cargo +nightly fuzz run log fuzz/corpus/log fuzz/seeds/log -- -max_total_time=600`

#![no_main]

use funcmon_convert::read::{Filter, Logs, RunChoice};
use funcmon_convert::trace::{Clock, Options, Trace};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.log"), bytes).unwrap();
    let Ok(logs) = Logs::open(&[folder.path().into()], &RunChoice::Newest) else { return };
    let (filter, mut records) = (Filter::default(), 0);
    for log in &logs.logs {
        logs.for_each_record(log, &filter, |record| {
            let _ = (record.date(), record.evidence(), record.parts(), record.error());
            records += 1;
        })
        .unwrap();
    }
    let clock = if logs.logs.iter().all(|log| log.clock.is_some()) { Clock::Epoch } else { Clock::Raw };
    let mut out = Vec::new();
    let mut trace = Trace::new(&mut out);
    // An anchor may put calls before 1970, which is refused.
    if trace.write_logs(&logs, &Options { clock, filter: &filter }, |_| {}).is_ok() {
        assert_eq!(trace.finish().unwrap().calls, records);
        let text = std::str::from_utf8(&out).unwrap();
        serde_json::from_str::<serde::de::IgnoredAny>(text).unwrap();
        assert_eq!(text.matches("\"ph\":").count(), text.matches("\n{\"pid\":").count());
    }
    logs.warnings();
});
