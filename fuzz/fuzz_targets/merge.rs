//! Does what `convert --with` and `report --with` do.

use funcmon_convert::analysis::{self, Analysis};
use funcmon_convert::profiles::{self, Profiles};
use funcmon_convert::read::{Filter, Logs, RunChoice};
use funcmon_convert::report::{Document, json};
use funcmon_convert::trace::merged::Merge;
use funcmon_convert::trace::{Clock, Options, Trace};

/// It has one stall, and overlaps the seeds in time.
const LOG: &str = include_str!("../seeds/beside.log");

pub fn check(profile: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let (log_path, profile_path) = (folder.path().join("a.log"), folder.path().join("profile"));
    std::fs::write(&log_path, LOG).unwrap();
    std::fs::write(&profile_path, profile).unwrap();
    let Ok(found) = profiles::find(&[profile_path], &mut Vec::new()) else { return };
    let mut logs = Logs::open(&[log_path], &RunChoice::Newest).unwrap();
    let Ok(profiles) = Profiles::open(found, &mut logs, true, &|_| {}) else { return };

    let filter = Filter::default();
    let run = analysis::load(&logs, &filter, |_| {}).unwrap();
    let mut analysis = Analysis::of(&run).unwrap();
    analysis.add_profiles(&profiles).unwrap();
    Document::of(&analysis, "");
    serde_json::to_vec(&json::Report::of(&analysis)).unwrap();

    let clock = if profile.len().is_multiple_of(2) { Clock::Epoch } else { Clock::Raw };
    let merge = Merge { profiles: &profiles.profiles, recordings: &profiles.recordings, ..Merge::default() };
    let mut out = Vec::new();
    let mut trace = Trace::new(&mut out);
    trace.write_merge(&merge, &logs, &Options { clock, filter: &filter }, &|_| {}).unwrap();
    trace.finish().unwrap();
    let text = std::str::from_utf8(&out).unwrap();
    serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(text.matches("\"ph\":").count(), text.matches("\n{\"pid\":").count());
}
