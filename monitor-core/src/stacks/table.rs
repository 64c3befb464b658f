//! Gives texts, frames and stacks their ids, and defines each once in a part of the log.

use std::collections::HashMap;

use log_format::meta::Meta;
use log_format::stacks::{Definitions, FrameId, Holder, Sample, Samples, StackId, TextId};

use super::flight_recorder::ThreadLooks;
use super::source::SourceFrame;

/// Past this many definitions it starts afresh, which bounds its memory.
const CAPACITY: usize = 100_000;

#[derive(Default)]
pub struct StackTable {
    texts: HashMap<Box<str>, TextId>,
    frames: HashMap<(TextId, u32, TextId), FrameId>,
    stacks: HashMap<(FrameId, StackId), StackId>,
    /// The last text, frame and stack. They go on counting, so that no id ever has two meanings.
    last_ids: [u32; 3],
    /// The last stack's frames and ids, outermost first. The next mostly begins alike.
    previous: Vec<(SourceFrame, StackId)>,
    new: Definitions,
}

impl StackTable {
    /// For a new part, or after a write that failed.
    pub fn forget(&mut self) {
        *self = Self { last_ids: self.last_ids, ..Self::default() };
    }

    /// The samples' line, after one with the definitions that it needs.
    pub fn lines(&mut self, taken: &ThreadLooks) -> impl Iterator<Item = Meta> + use<> {
        if self.texts.len() + self.frames.len() + self.stacks.len() > CAPACITY {
            self.forget();
        }
        let start_ns = taken.looks.first().map_or(0, |look| look.at_ns);
        let samples = taken.looks.iter().map(|look| Sample {
            at_us: look.at_ns.saturating_sub(start_ns) / 1000,
            length_us: look.length_ns / 1000,
            stack: self.stack(&look.seen.stack),
            state: look.seen.state,
            waiting_on: look.seen.waiting_on.as_ref().map_or(0, |text| self.text(text)),
            holder: look.seen.holder.as_ref().map(|holder| Holder {
                tid: holder.tid,
                thread: self.text(&holder.thread),
                stack: holder.stack.as_ref().map_or(0, |stack| self.stack(stack)),
            }),
        });
        let (samples, thread) = (samples.collect(), self.text(&taken.thread));
        let samples = Samples { tid: taken.tid, thread, baseline: taken.is_baseline, start_ns, samples };
        let new = Some(std::mem::take(&mut self.new)).filter(|new| *new != Definitions::default());
        new.map(Meta::Definitions).into_iter().chain([Meta::Samples(samples)])
    }

    fn text(&mut self, text: &str) -> TextId {
        self.texts.get(text).copied().unwrap_or_else(|| {
            let id = next(&mut self.last_ids[0]);
            self.texts.insert(text.into(), id);
            self.new.texts.push((id, text.into()));
            id
        })
    }

    fn frame(&mut self, frame: &SourceFrame) -> FrameId {
        let (file, function) = (self.text(&frame.code.file), self.text(&frame.code.function));
        *self.frames.entry((file, frame.line, function)).or_insert_with(|| {
            let id = next(&mut self.last_ids[1]);
            self.new.frames.push((id, file, frame.line, function));
            id
        })
    }

    fn stack(&mut self, frames: &[SourceFrame]) -> StackId {
        let shared =
            frames.iter().rev().zip(&self.previous).take_while(|(frame, (old, _))| *frame == old).count();
        self.previous.truncate(shared);
        for frame in frames.iter().rev().skip(shared) {
            let key = (self.frame(frame), self.previous.last().map_or(0, |(_, callers)| *callers));
            let id = *self.stacks.entry(key).or_insert_with(|| {
                let id = next(&mut self.last_ids[2]);
                self.new.stacks.push((id, key.0, key.1));
                id
            });
            self.previous.push((frame.clone(), id));
        }
        self.previous.last().map_or(0, |(_, id)| *id)
    }
}

fn next(last_id: &mut u32) -> u32 {
    *last_id = last_id.wrapping_add(1).max(1);
    *last_id
}
