//! The interpreter's thread states, and the kernel's ids for them.

use foldhash::HashMap;

use crate::interpreter::Interpreter;
use crate::layout::{FirstThread, THREAD_INTERPRETER, THREAD_NEXT};
use crate::memory::{Memory, word_at};

const MAX_THREADS: usize = 1 << 15;
/// The kernel's `PID_MAX_LIMIT`.
const MAX_TID: u32 = 1 << 22;
/// Enough for the fields of any version.
const STATE_BYTES: usize = 264;

/// Its address and its `pthread_t` may both pass to a later thread, but not its id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ThreadState {
    address: usize,
    id: usize,
    pub pthread: usize,
}

impl ThreadState {
    /// `None` if this is no thread state of the interpreter.
    pub fn at(memory: &mut impl Memory, python: &Interpreter, address: usize) -> Option<Self> {
        Self::read(memory, python, address).map(|(state, _)| state)
    }

    fn read(
        memory: &mut impl Memory,
        python: &Interpreter,
        address: usize,
    ) -> Option<(Self, [u8; STATE_BYTES])> {
        let (copy, at) = (memory.array(address, 0)?, &python.layout.thread);
        let state = Self { address, id: word_at(&copy, at.id)?, pthread: word_at(&copy, at.pthread)? };
        (word_at(&copy, THREAD_INTERPRETER)? == python.state).then_some((state, copy))
    }

    /// `None` if the thread has not begun, or has ended.
    pub fn tid(&self, memory: &mut impl Memory, python: &Interpreter) -> Option<u32> {
        let tid = u32::from_ne_bytes(memory.array(self.pthread, python.tid_offset)?);
        (1..=MAX_TID).contains(&tid).then_some(tid)
    }

    /// `None` if this state is gone, and `Some(None)` if the read was torn. The address is 0 if there is no frame.
    pub fn innermost_frame(&self, memory: &mut impl Memory, python: &Interpreter) -> Option<Option<usize>> {
        let (_, copy) = Self::read(memory, python, self.address).filter(|(now, _)| now == self)?;
        let (pointer, at) = (word_at(&copy, python.layout.thread.frame)?, python.layout.thread.in_cframe);
        Some(at.map_or(Some(pointer), |offset| memory.word(pointer, offset)))
    }
}

/// By the kernel's id. `None` if a thread that ended meanwhile broke the list.
pub fn list(memory: &mut impl Memory, python: &Interpreter) -> Option<HashMap<u32, ThreadState>> {
    let offset = match python.layout.first_thread {
        FirstThread::At(offset) => offset,
        FirstThread::PublishedAt(place) => memory.word(python.runtime, place)?,
    };
    let (mut address, mut last_id) = (memory.word(python.state, offset)?, usize::MAX);
    let mut states = HashMap::default();
    for _ in 0..MAX_THREADS {
        if address == 0 {
            break;
        }
        // The newest comes first, which also rules out a cycle.
        let (state, copy) =
            ThreadState::read(memory, python, address).filter(|(state, _)| state.id < last_id)?;
        if let Some(tid) = state.tid(memory, python) {
            let newer = states.entry(tid).or_insert(state);
            // Up to 3.11 a state that is made for a new thread has its maker's `pthread_t` at first.
            if *newer != state && matches!(newer.innermost_frame(memory, python), None | Some(Some(0))) {
                *newer = state;
            }
        }
        (address, last_id) = (word_at(&copy, THREAD_NEXT)?, state.id);
    }
    Some(states)
}
