//! What this host can measure, and what on it will cause jitter. Nothing here changes the host.

mod activity;
mod cores;
mod finding;
mod host;
mod kernel;
mod log_folder;
mod placement;
mod python;
mod quota;
mod sources;

use std::time::{Duration, Instant};

use monitor_core::settings::Settings;
use serde::Serialize;

use activity::Activity;
pub use finding::{Finding, Verdict};
use host::Host;

/// For how long interrupts and steal time are watched.
const WATCH: Duration = Duration::from_millis(500);

#[derive(Serialize)]
pub struct Examination {
    pub measuring: Vec<Finding>,
    pub jitter: Vec<Finding>,
}

pub fn examine() -> Examination {
    let host = Host::this_one();
    // Before any trial, whose own work would show in both.
    let (start, before) = (Instant::now(), Activity::read(&host));
    std::thread::sleep(WATCH);
    let (seconds, after) = (start.elapsed().as_secs_f64(), Activity::read(&host));

    let capabilities = monitor_core::meter::capabilities();
    let settings = Settings::from_environment().0;
    let jitter = vec![
        quota::check(&host, &capabilities.quota),
        placement::check(&host),
        placement::balancing(&host),
        activity::interrupts(&before, &after, seconds),
        activity::steal(&before, &after),
        kernel::governor(&host),
        kernel::huge_pages(&host),
        kernel::swap(&host),
        kernel::clock_source(&host),
        log_folder::check(&host, settings.log_dir()),
    ];
    Examination { measuring: sources::check(&capabilities), jitter }
}
