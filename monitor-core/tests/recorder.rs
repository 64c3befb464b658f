//! The recorder under real parallelism, which the GIL hides from the Python tests.

use std::collections::BTreeMap;
use std::time::Duration;

use log_format::meta::Meta;
use monitor_core::recorder::{self, Entry, Identity, Site};

const THREADS: u64 = 4;
const CALLS: u64 = 3000;

fn opened<T>(mut attempt: impl FnMut() -> Entry<T>) -> T {
    loop {
        match attempt() {
            Entry::Open(open) => return open,
            Entry::Unprepared => assert!(recorder::prepare_thread("worker")),
            Entry::Off => panic!("monitoring is on"),
        }
    }
}

#[test]
fn threads_lose_no_call_while_the_settings_change() {
    let folder = tempfile::tempdir().unwrap();
    let settings = [("enabled", "on"), ("threshold_ms", "0"), ("hang_s", "0.001")];
    recorder::initialize(|| ());
    recorder::configure(settings.into_iter().chain([("log_dir", folder.path().to_str().unwrap())])).unwrap();
    recorder::identify(Identity::default(), None);
    let [outer, inner, moved] = ["outer", "inner", "moved"].map(|name| Site::new(name, None));
    let (sender, handles) = std::sync::mpsc::channel();

    let work = |sender: std::sync::mpsc::Sender<_>| {
        for call in 0..CALLS {
            let tokens = [&outer, &inner].map(|site| (site, opened(|| recorder::enter(site))));
            if call % 10 == 0 {
                sender.send(opened(|| recorder::enter_anywhere(&moved, false))).unwrap();
            }
            // Not the innermost first: regions need not end in order.
            tokens.into_iter().for_each(|(site, token)| recorder::leave(site, token, |_, _| ()));
        }
    };
    std::thread::scope(|scope| {
        for sender in vec![sender; THREADS as usize] {
            scope.spawn(|| work(sender));
        }
        scope.spawn(|| handles.into_iter().for_each(|handle| handle.leave(&moved, |_, _| ())));
        for change in [
            ("events", "page-faults"),
            ("write", "direct"),
            ("events", "task-clock"),
            ("write", "background"),
        ] {
            std::thread::sleep(Duration::from_millis(2));
            recorder::configure([change]).unwrap();
        }
    });
    recorder::flush();

    let report = recorder::report();
    let log = std::fs::read_to_string(report.log_path.unwrap()).unwrap();
    let metas = log.lines().filter_map(|line| Meta::parse(line.split_once("[META][funcmon] ")?.1).ok());
    let (mut calls, mut open) = (BTreeMap::new(), Vec::new());
    for meta in metas {
        match meta {
            Meta::Totals(totals) => _ = calls.insert(totals.function, totals.calls),
            Meta::Open { regions, .. } => open = regions,
            _ => {}
        }
    }
    for (name, expected) in
        [("outer", THREADS * CALLS), ("inner", THREADS * CALLS), ("moved", THREADS * CALLS / 10)]
    {
        assert_eq!(
            (calls[name], log.matches(&format!(" name:{name} ")).count() as u64),
            (expected, expected)
        );
    }
    assert_eq!((open, report.dropped), (Vec::new(), 0));
    recorder::configure([("enabled", "off")]).unwrap();
}
