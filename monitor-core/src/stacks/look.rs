//! What the sampler saw of a thread.

use std::sync::Arc;

use log_format::stacks::ThreadState;

use super::source::SourceFrame;

/// Innermost first.
pub type Stack = Arc<[SourceFrame]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GilHolder {
    pub tid: u32,
    pub thread: Arc<str>,
    pub stack: Option<Stack>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub stack: Stack,
    pub state: ThreadState,
    pub waiting_on: Option<Arc<str>>,
    pub holder: Option<GilHolder>,
}

/// One look at a thread, or several in a row that saw the same.
#[derive(Clone, Debug)]
pub struct Look {
    pub at_ns: u64,
    /// The time before that for which it stands.
    pub length_ns: u64,
    pub seen: Sighting,
}

impl Look {
    /// What it takes of memory, in frames.
    pub(super) fn size(&self) -> usize {
        let holder = self.seen.holder.as_ref().and_then(|holder| holder.stack.as_ref());
        size_of::<Self>() / size_of::<SourceFrame>() + self.seen.stack.len() + holder.map_or(0, |it| it.len())
    }
}

/// Leaves at most about `most` looks, which stand for the same time. Long ones stay as they are.
pub(super) fn thin(looks: &mut Vec<Look>, most: usize) {
    if looks.len() <= most {
        return;
    }
    let stride_ns = looks.iter().map(|look| look.length_ns).sum::<u64>() / most.max(1) as u64;
    let mut passed_ns = 0;
    looks.retain_mut(|look| {
        if look.length_ns < stride_ns {
            passed_ns += look.length_ns;
            if passed_ns < stride_ns {
                return false;
            }
            look.length_ns = std::mem::take(&mut passed_ns);
        }
        true
    });
}
