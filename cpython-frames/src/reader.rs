//! Stacks and names of threads, by the kernel's ids.

use foldhash::HashMap;
use monitor_core::stacks::SourceFrame;

use crate::chain::{Link, Walker, equal_links};
use crate::code::CodeCache;
use crate::dicts::{self, Key};
use crate::interpreter::Interpreter;
use crate::layout::MODULE_DICT;
use crate::memory::Memory;
use crate::threads::{self, ThreadState};
use crate::{MAX_FRAMES, strings};

/// For work that a thread's end, or a code object's, may spoil.
const ATTEMPTS: usize = 3;

pub struct Reader<M> {
    memory: M,
    python: Interpreter,
    threads: HashMap<u32, Thread>,
    walker: Walker,
    codes: CodeCache,
    chain: Vec<Link>,
    /// `threading._active`, once it has been found.
    named_threads: Option<usize>,
}

struct Thread {
    state: ThreadState,
    last: Stack,
}

/// Most of a stack is the same in the next sample, and is not looked up again.
#[derive(Default)]
struct Stack {
    /// Outermost first.
    chain: Vec<Link>,
    /// For each link, whether it has a frame.
    is_shown: Vec<bool>,
    /// Innermost first.
    frames: Vec<SourceFrame>,
    /// A moment before it was read, by the clock of [`crate::FreedCode`].
    read_at: u64,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M, python: Interpreter) -> Self {
        let (threads, walker, codes, chain) = Default::default();
        Self { memory, python, threads, walker, codes, chain, named_threads: None }
    }

    pub fn memory(&mut self) -> &mut M {
        &mut self.memory
    }

    /// In order of id.
    pub fn threads(&mut self) -> Vec<u32> {
        self.list_threads();
        let mut tids = Vec::from_iter(self.threads.keys().copied());
        tids.sort_unstable();
        tids
    }

    /// The thread that the `PyThreadState` at this address belongs to, unless it is another interpreter's.
    pub fn tid_of(&mut self, state: usize) -> Option<u32> {
        ThreadState::at(&mut self.memory, &self.python, state)?.tid(&mut self.memory, &self.python)
    }

    /// Innermost first, and empty for a thread that runs no Python code.
    pub fn stack(&mut self, tid: u32) -> Option<&[SourceFrame]> {
        // A state that has been freed looks like one with no frames.
        if self.read_frames(tid).is_none_or(|count| count == 0) {
            self.list_threads();
            (0..ATTEMPTS).find_map(|_| self.read_frames(tid))?;
        }
        let frames = &self.threads.get(&tid)?.last.frames;
        Some(&frames[..frames.len().min(MAX_FRAMES)])
    }

    /// The name that `threading` has for it.
    pub fn thread_name(&mut self, tid: u32) -> Option<String> {
        let known =
            self.threads.get(&tid).and_then(|thread| thread.state.tid(&mut self.memory, &self.python));
        if known != Some(tid) {
            self.list_threads();
        }
        let pthread = self.threads.get(&tid)?.state.pthread;
        (0..ATTEMPTS).find_map(|_| {
            self.read_name(pthread).filter(|name| self.read_name(pthread).as_ref() == Some(name))
        })
    }

    fn list_threads(&mut self) {
        let (memory, python) = (&mut self.memory, &self.python);
        let Some(states) = (0..ATTEMPTS).find_map(|_| threads::list(memory, python)) else {
            return self.threads.retain(|tid, thread| thread.state.tid(memory, python) == Some(*tid));
        };
        self.threads.retain(|tid, thread| states.get(tid) == Some(&thread.state));
        for (tid, state) in states {
            self.threads.entry(tid).or_insert(Thread { state, last: Stack::default() });
        }
    }

    /// Gives their number.
    fn read_frames(&mut self, tid: u32) -> Option<usize> {
        let (memory, python) = (&mut self.memory, &self.python);
        let Thread { state, last } = self.threads.get_mut(&tid)?;
        let began = python.freed.now();
        self.walker.lasting_chain(memory, python, state, &last.chain, &mut self.chain)?;
        let equal = &self.chain[..equal_links(&last.chain, &self.chain)];
        let kept = equal.iter().take_while(|link| !python.freed.since(last.read_at, link.code)).count();
        let resolve = |link| self.codes.resolve(memory, python, link, began);
        let inner: Vec<_> = self.chain[kept..].iter().map(resolve).collect::<Option<_>>()?;

        let gone = last.is_shown.drain(kept..).filter(|is_shown| *is_shown).count();
        last.is_shown.extend(inner.iter().map(Option::is_some));
        last.frames.splice(..gone, inner.into_iter().rev().flatten());
        last.read_at = began;
        std::mem::swap(&mut last.chain, &mut self.chain);
        Some(last.frames.len())
    }

    fn read_name(&mut self, pthread: usize) -> Option<String> {
        let (memory, python) = (&mut self.memory, &self.python);
        if self.named_threads.is_none() {
            let module = dicts::item(memory, python, python.modules, Key::Interned(python.keys.threading))?;
            let globals = memory.word(module, MODULE_DICT)?;
            self.named_threads = dicts::item(memory, python, globals, Key::Interned(python.keys.active));
        }
        let thread = dicts::item(memory, python, self.named_threads?, Key::Integer(pthread))?;
        let name = dicts::attribute(memory, python, thread, python.keys.name)?;
        strings::read(memory, &python.layout, name)
    }
}
