//! All of the interpreter's threads at one moment.

use std::collections::HashMap;

use log_format::stacks::{Dump, DumpedThread, Frame, ThreadState};

use super::StackSource;
use crate::causes::sleep_site::SleepSite;
use crate::clock::raw_ns;

/// A running thread's frames may change while they are read.
const READ_ATTEMPTS: usize = 4;

/// It never blocks, and needs no monitoring to be on.
pub fn dump(source: &mut dyn StackSource) -> Dump {
    let mut dump = Dump { at_ns: raw_ns(), ..Dump::default() };
    let mut positions = HashMap::new();
    let holder = source.gil_holder();
    for tid in source.threads() {
        let sleep = SleepSite::new(tid).look();
        let frames = (0..READ_ATTEMPTS).find_map(|_| source.read(tid).map(<[_]>::to_vec));
        let stack = frames.into_iter().flatten().map(|frame| {
            *positions.entry((frame.code, frame.line)).or_insert_with_key(|(code, line)| {
                dump.frames.push(Frame {
                    file: code.file.clone(),
                    line: *line,
                    function: code.function.clone(),
                });
                dump.frames.len() as u32 - 1
            })
        });
        dump.threads.push(DumpedThread {
            tid,
            thread: source.thread_name(tid).unwrap_or_default(),
            stack: stack.collect(),
            state: match &sleep {
                None => ThreadState::Cpu,
                Some(sleep) if sleep.is_for_storage => ThreadState::Io,
                Some(sleep) if sleep.is_for_gil => ThreadState::Gil,
                Some(_) => ThreadState::Blocked,
            },
            waiting_on: sleep.and_then(|sleep| sleep.waiting_on),
            holds_gil: holder == Some(tid),
        });
    }
    dump
}
