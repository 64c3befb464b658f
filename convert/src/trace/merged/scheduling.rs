//! An ftrace recording on a [`TrackSet`]: the states of the monitored threads, and a lane for each core.

use analysis::profiles::event::Event;
use analysis::profiles::ftrace::scheduler::{CoreOwner, SchedInterval, TaskState};
use analysis::profiles::ftrace::{MonitoredThread, Recording};
use analysis::profiles::{Progress, title};
use analysis::read::ProcessKey;
use anyhow::Result;
use foldhash::HashMap;

use super::render;
use super::track_set::TrackSet;
use crate::trace::events::HOST_LABEL;
use crate::trace::timeline::Timeline;

/// The name that Ascend's own ftrace converter gives it.
const CORES: &str = "CPU Scheduling";

/// `order` gives the place in the viewer: below a process's calls, or for the cores below everything.
pub fn fill(
    track_set: &mut TrackSet,
    recording: &Recording,
    threads: &[&MonitoredThread],
    timeline: Timeline<'_>,
    order: impl Fn(Option<ProcessKey>) -> i64,
    progress: Progress<'_>,
) -> Result<()> {
    let describe = |track_set: &mut TrackSet, key: &str, name: String, process| {
        let position = track_set.process(key)?;
        let described = &mut track_set.processes[position];
        (described.name, described.label, described.order) = (name, HOST_LABEL.into(), order(process));
        anyhow::Ok(())
    };
    describe(track_set, CORES, CORES.into(), None)?;
    let mut lanes = HashMap::default();
    for thread in threads {
        let key = format!("{:?}", thread.process);
        describe(track_set, &key, format!("{}: scheduling", title(thread.process)), Some(thread.process))?;
        let lane = track_set.thread(&key, &thread.tid.to_string())?;
        track_set.threads[lane].name = format!("Thread {} ({})", thread.tid, thread.name);
        lanes.insert(thread.kernel_tid, lane);
    }
    recording.replay(lanes.keys().copied(), progress, |time, interval| {
        let (lane, name, category, args) = match interval {
            SchedInterval::Taken { .. } | SchedInterval::Core { owner: CoreOwner::Idle, .. } => return Ok(()),
            SchedInterval::Thread { tid, state, core } => {
                let args = if state == TaskState::Sleeping {
                    String::new()
                } else {
                    format!(r#"{{"core":{core}}}"#)
                };
                (lanes[&tid], state.name(), "thread_state", args)
            }
            SchedInterval::Core { core, owner } => {
                let lane = track_set.thread(CORES, &format!("CPU {core:03}"))?;
                match owner.tid() {
                    Some(tid) => (lane, owner.name(), "task", format!(r#"{{"tid":{tid}}}"#)),
                    None => (lane, owner.name(), "interrupt", String::new()),
                }
            }
        };
        let span = timeline.span(time.start, time.end);
        let duration_ns = (span.end - span.start) as i64;
        let event = Event {
            name: name.into(),
            category: category.into(),
            duration_ns,
            args: &args,
            ..Event::default()
        };
        Ok(track_set.add_slice(lane, span, |out| render::slice(out, &event, span, ""))?)
    })
}
