//! What the interpreter's and the device runtime's hooks report.
//!
//! Each function may be called on any thread, monitored or not, at any moment of its life. None of them
//! blocks or panics.

use super::Part;

/// Says whether the hook for `gc`, `gil` or `device` is in place, and if it is not, why.
pub fn set_hook_status(_part: Part, _status: Result<(), String>) {}

/// A collection begins on this thread.
pub fn collection_began(_generation: u8) {}

/// The collection that began on this thread ends.
pub fn collection_ended() {}

/// This thread begins to wait for the GIL.
pub fn gil_wait_began() {}

pub fn gil_wait_ended() {}

/// This thread begins to wait for the accelerator. Such waits may nest.
pub fn device_wait_began() {}

pub fn device_wait_ended() {}

/// The driver yielded this thread's core, as it does again and again at a full queue.
pub fn driver_yielded() {}

/// The full collections, and any of half a millisecond or more, since the last call. Takes no lock.
pub fn take_collections() -> Vec<crate::log::meta::Collection> {
    Vec::new()
}
