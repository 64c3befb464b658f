//! An ftrace recording on a [`Sheet`]: the states of the monitored threads, and a lane for each core.

use analysis::profiles::event::Event;
use analysis::profiles::ftrace::scheduler::{Holder, State, Stretch};
use analysis::profiles::ftrace::{Recording, Watched};
use analysis::profiles::{Progress, title};
use analysis::read::ProcessId;
use anyhow::Result;
use foldhash::HashMap;

use super::render;
use super::sheet::Sheet;
use crate::trace::events::HOST_LABEL;
use crate::trace::timeline::Timeline;

/// The name that Ascend's own ftrace converter gives it.
const CORES: &str = "CPU Scheduling";

/// `order` gives the place in the viewer: below a process's calls, or for the cores below everything.
pub fn fill(
    sheet: &mut Sheet,
    recording: &Recording,
    threads: &[&Watched],
    timeline: Timeline<'_>,
    order: impl Fn(Option<ProcessId>) -> i64,
    progress: Progress<'_>,
) -> Result<()> {
    let describe = |sheet: &mut Sheet, key: &str, name: String, process| {
        let position = sheet.process(key)?;
        let described = &mut sheet.processes[position];
        (described.name, described.label, described.order) = (name, HOST_LABEL.into(), order(process));
        anyhow::Ok(())
    };
    describe(sheet, CORES, CORES.into(), None)?;
    let mut lanes = HashMap::default();
    for thread in threads {
        let key = format!("{:?}", thread.process);
        describe(sheet, &key, format!("{}: scheduling", title(thread.process)), Some(thread.process))?;
        let lane = sheet.thread(&key, &thread.tid.to_string())?;
        sheet.threads[lane].name = format!("Thread {} ({})", thread.tid, thread.name);
        lanes.insert(thread.kernel_tid, lane);
    }
    recording.replay(lanes.keys().copied(), progress, |time, stretch| {
        let (lane, name, category, args) = match stretch {
            Stretch::Taken { .. } | Stretch::Core { holder: Holder::Idle, .. } => return Ok(()),
            Stretch::Thread { tid, state, core } => {
                let args =
                    if state == State::Sleeping { String::new() } else { format!(r#"{{"core":{core}}}"#) };
                (lanes[&tid], state.name(), "thread_state", args)
            }
            Stretch::Core { core, holder } => {
                let lane = sheet.thread(CORES, &format!("CPU {core:03}"))?;
                match holder.tid() {
                    Some(tid) => (lane, holder.name(), "task", format!(r#"{{"tid":{tid}}}"#)),
                    None => (lane, holder.name(), "interrupt", String::new()),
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
        Ok(sheet.add_slice(lane, span, |out| render::slice(out, &event, span, ""))?)
    })
}
