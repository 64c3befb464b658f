//! The keys `stack`, `where`, `waiting_on` and `holder`.

use std::collections::BTreeMap;

use analysis::run::{ProcessId, Run};
use analysis::stacks::culprit::Culprit;
use analysis::stacks::origin::{ShownFrame, where_in};
use log_format::stacks::Frame;
use serde::{Serialize, Serializer};

#[derive(Serialize)]
pub struct CulpritJson<'a> {
    #[serde(serialize_with = "frames")]
    stack: &'a [ShownFrame],
    #[serde(rename = "where")]
    frame: Option<&'a Frame>,
    waiting_on: Option<&'a str>,
    pub holder: Option<HolderJson<'a>>,
}

#[derive(Serialize)]
pub struct HolderJson<'a> {
    pid: u32,
    tid: u32,
    thread: Option<&'a str>,
    #[serde(rename = "where")]
    frame: Option<&'a Frame>,
    #[serde(serialize_with = "frames")]
    stack: &'a [ShownFrame],
    /// Of a worker's `data.fetch`.
    pub tags: Option<&'a BTreeMap<String, String>>,
}

impl<'a> CulpritJson<'a> {
    pub fn of(run: &'a Run, culprit: Option<&'a Culprit>) -> Self {
        let stack = culprit.map_or(&[][..], |culprit| &culprit.stack);
        let holder = culprit.and_then(|culprit| culprit.holder.as_ref()).map(|holder| {
            let known = HolderJson::of(run, holder.process, holder.tid);
            let thread = holder.thread.as_deref().or(known.thread);
            HolderJson { thread, frame: frame(&holder.stack), stack: &holder.stack, ..known }
        });
        Self {
            stack,
            frame: frame(stack),
            waiting_on: culprit.and_then(|it| it.waiting_on.as_deref()),
            holder,
        }
    }
}

impl<'a> HolderJson<'a> {
    /// What the records say of it.
    pub fn of(run: &'a Run, process: ProcessId, tid: u32) -> Self {
        let process = &run.processes[process];
        let thread = process.threads.get(&tid).map(String::as_str);
        Self { pid: process.pid, tid, thread, frame: None, stack: &[], tags: None }
    }
}

/// The line to change.
pub fn line(culprit: Option<&Culprit>) -> Option<&Frame> {
    frame(culprit?.guilty_stack())
}

fn frame(stack: &[ShownFrame]) -> Option<&Frame> {
    where_in(stack).map(|shown| &shown.frame)
}

fn frames<S: Serializer>(stack: &[ShownFrame], serializer: S) -> Result<S::Ok, S::Error> {
    match stack {
        [] => serializer.serialize_none(),
        _ => serializer.collect_seq(stack.iter().map(|shown| &shown.frame)),
    }
}
