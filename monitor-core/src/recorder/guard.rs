//! Keeps a fault inside funcmon from the job.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::state::{self, warn};

/// Runs funcmon's own work so that no panic reaches the job. After one, monitoring stays off.
#[inline(always)]
pub fn guarded<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| give_up()).ok()
}

#[cold]
fn give_up() {
    let mut state = state::lock();
    state.broken = true;
    state.publish();
    drop(state);
    warn(
        "a fault inside funcmon has switched monitoring off in this process; the job goes on. Please report it",
    );
}
