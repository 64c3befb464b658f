//! Times the accelerator runtimes' waiting calls, and the CUDA driver's spin at a full queue.

use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use log_format::Part;
use monitor_core::causes::waits;
use monitor_core::problem::Problem;
use monitor_core::sys::leaked::Leaked;

use super::elf::Object;
use super::shim::Callbacks;
use super::slot::{self, SlotStatus};

/// ROCm has these too.
const CUDA_CALLS: &[&str] = &[
    "DeviceSynchronize",
    "StreamSynchronize",
    "EventSynchronize",
    "Memcpy",
    "MemcpyAsync",
    "Memcpy2D",
    "Memcpy2DAsync",
    "MemcpyPeer",
    "MemcpyToSymbol",
    "MemcpyFromSymbol",
    "Free",
    "FreeHost",
];

/// The calls that may wait, by prefix. None takes more than the eight arguments that a shim passes on.
const WAITING_CALLS: [(&str, &[&str]); 6] = [
    ("cuda", CUDA_CALLS),
    // CUDA's driver
    ("cu", &["CtxSynchronize", "StreamSynchronize", "EventSynchronize", "MemcpyDtoH", "MemcpyHtoD"]),
    // ROCm
    ("hip", CUDA_CALLS),
    ("hip", &["MemcpyWithStream", "HostFree"]),
    // Ascend
    (
        "aclrt",
        &[
            "SynchronizeDevice",
            "SynchronizeDeviceWithTimeout",
            "SynchronizeStream",
            "SynchronizeStreamWithTimeout",
            "SynchronizeEvent",
            "SynchronizeEventWithTimeout",
            "Memcpy",
            "MemcpyAsync",
            "Memcpy2d",
            "Free",
            "FreeHost",
        ],
    ),
    // What Ascend's calls call in turn: torch_npu gets some of them from `dlsym`, which passes no slot.
    (
        "rt",
        &[
            "DeviceSynchronize",
            "DeviceSynchronizeWithTimeout",
            "StreamSynchronize",
            "StreamSynchronizeWithTimeout",
            "EventSynchronize",
            "EventSynchronizeWithTimeout",
        ],
    ),
];

/// What the headers add to a name for a later revision, and for a default stream per thread.
const SUFFIXES: [&str; 7] = ["", "_ptsz", "_ptds", "_spt", "_v2", "_v2_ptsz", "_v2_ptds"];

/// A plain flag that publishes nothing.
static ON: AtomicBool = AtomicBool::new(false);
static NOTE: Leaked<String> = Leaked::empty();

static WAIT: Callbacks = Callbacks { before: wait_began, after: waits::device_wait_ended };
static YIELD: Callbacks = Callbacks { before: |_, _| is_on(), after: waits::driver_yielded };

pub fn switch(on: bool) {
    ON.store(on, Relaxed);
}

pub fn is_on() -> bool {
    ON.load(Relaxed)
}

/// Redirects one object's slots for the waiting calls.
pub fn hook(object: &Object) -> SlotStatus {
    let is_driver = is_driver(&object.file_name());
    slot::redirect(object, |name| {
        if is_driver && name == c"sched_yield" { Some(&YIELD) } else { may_wait(name).then_some(&WAIT) }
    })
}

/// Says how the hooks stand, from each loaded object's file name and slots.
pub fn report_on<'a>(objects: impl Iterator<Item = (&'a str, &'a SlotStatus)> + Clone) {
    let left_alone = objects.clone().find_map(|(name, slots)| Some((name, slots.error?)));
    let mut hooked: Vec<&str> =
        objects.filter(|(_, slots)| slots.redirected > 0).map(|(name, _)| name).collect();
    hooked.sort_unstable();
    let only_driver = !hooked.is_empty() && hooked.iter().all(|name| is_driver(name));
    match left_alone {
        Some((name, error)) => report(Err(&format!("{name} was left alone, as {error}"))),
        None if only_driver => {
            report(Err("CUDA's driver is loaded, but no library imports the waiting calls"))
        }
        None => report(Ok(())),
    }
    let note = match hooked[..] {
        [] => {
            "no loaded library calls CUDA, ROCm or Ascend, so only device_wait regions count as device".into()
        }
        _ => format!("waits for the device are timed in {}", hooked.join(", ")),
    };
    if NOTE.get() != Some(&note) {
        NOTE.set(note);
    }
}

/// What was found.
pub fn note() -> Option<String> {
    NOTE.get().filter(|_| is_on()).cloned()
}

pub fn report(status: Result<(), &str>) {
    let remedy = "mark any wait for a device with region(..., device_wait=True)";
    waits::set_hook_status(Part::Device, status.map_err(|why| Problem::new(why, remedy)));
}

fn is_driver(file_name: &str) -> bool {
    file_name.starts_with("libcuda.so")
}

fn wait_began(_: usize, _: usize) -> bool {
    let on = is_on();
    if on {
        waits::device_wait_began();
    }
    on
}

fn may_wait(name: &CStr) -> bool {
    WAITING_CALLS.iter().any(|(prefix, calls)| {
        name.to_bytes().strip_prefix(prefix.as_bytes()).is_some_and(|rest| {
            let mut endings = calls.iter().filter_map(|call| rest.strip_prefix(call.as_bytes()));
            endings.any(|call_end| SUFFIXES.iter().any(|suffix| suffix.as_bytes() == call_end))
        })
    })
}
