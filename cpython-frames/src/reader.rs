//! Stacks and names of threads, by the kernel's ids.

use foldhash::HashMap;
use monitor_core::stacks::SourceFrame;

use crate::chain::{Link, Walker};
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
    frames: Vec<SourceFrame>,
    /// `threading._active`, once it has been found.
    named_threads: Option<usize>,
}

struct Thread {
    state: ThreadState,
    /// From its last read.
    chain: Vec<Link>,
}

impl<M: Memory> Reader<M> {
    pub fn new(memory: M, python: Interpreter) -> Self {
        let (threads, walker, codes, chain, frames) = Default::default();
        Self { memory, python, threads, walker, codes, chain, frames, named_threads: None }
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
        if !self.threads.contains_key(&tid) || self.read_frames(tid).is_none() || self.frames.is_empty() {
            self.list_threads();
            (0..ATTEMPTS).find_map(|_| self.read_frames(tid))?;
        }
        Some(&self.frames)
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
            self.threads.entry(tid).or_insert(Thread { state, chain: Vec::new() });
        }
    }

    fn read_frames(&mut self, tid: u32) -> Option<()> {
        let (memory, python, thread) = (&mut self.memory, &self.python, self.threads.get_mut(&tid)?);
        let began = python.freed.now();
        self.walker.lasting_chain(memory, python, &thread.state, &thread.chain, &mut self.chain)?;
        self.frames.clear();
        let mut links = self.chain.iter().rev();
        while links.len() > 0 && self.frames.len() < MAX_FRAMES {
            let wanted = links.by_ref().take(MAX_FRAMES - self.frames.len());
            self.codes.resolve(memory, python, wanted, began, &mut self.frames)?;
        }
        std::mem::swap(&mut thread.chain, &mut self.chain);
        Some(())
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
