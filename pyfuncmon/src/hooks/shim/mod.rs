//! What a redirected slot points at: code that runs a callback, the real function, and a second callback.
//!
//! That code is assembly, so that it passes arguments and results on whatever their types, and so that no
//! Rust frame is on the stack during the call: `pthread_exit`, a cancellation or an exception unwinds through.
//! A shim never changes and is never freed, so a copy of its address is good for ever.

use std::panic::catch_unwind;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

pub const CAPACITY: usize = 2048;
/// Each shim's entry point takes this many bytes.
const STRIDE: usize = 16;

pub struct Callbacks {
    /// Is given the call's first two arguments, and says whether it wants `after`.
    pub before: fn(usize, usize) -> bool,
    pub after: fn(),
}

struct Shim {
    target: usize,
    callbacks: &'static Callbacks,
    /// The slot that the loader will overwrite, if `target` is a stub that asks it to bind the function.
    unbound_slot: Option<usize>,
}

static SHIMS: [OnceLock<Shim>; CAPACITY] = [const { OnceLock::new() }; CAPACITY];
/// Only hands out indices. Each shim's own `OnceLock` publishes it, to a caller that got its address from a slot too.
static USED: AtomicUsize = AtomicUsize::new(0);

std::arch::global_asm!(
    #[cfg(target_arch = "x86_64")]
    include_str!("x86_64.s"),
    #[cfg(target_arch = "aarch64")]
    include_str!("aarch64.s"),
    capacity = const CAPACITY,
    stride = const STRIDE,
    before = sym before,
    after = sym after,
);

unsafe extern "C" {
    /// The first of the entry points. It is never called from here.
    fn funcmon_shims();
}

fn first_entry() -> usize {
    funcmon_shims as *const () as usize
}

pub fn is_shim(address: usize) -> bool {
    address.wrapping_sub(first_entry()) < CAPACITY * STRIDE
}

/// The address of a shim that calls `target`, unless none is left. It takes no lock.
pub fn to(target: usize, callbacks: &'static Callbacks, unbound_slot: Option<&AtomicUsize>) -> Option<usize> {
    let unbound_slot = unbound_slot.map(|slot| slot.as_ptr() as usize);
    let fits = |shim: &Shim| {
        shim.target == target && ptr::eq(shim.callbacks, callbacks) && shim.unbound_slot == unbound_slot
    };
    let existing = SHIMS.iter().take(USED.load(Relaxed)).position(|shim| shim.get().is_some_and(fits));
    let index = existing.or_else(|| {
        let index = USED.fetch_add(1, Relaxed);
        SHIMS.get(index)?.set(Shim { target, callbacks, unbound_slot }).ok().map(|()| index)
    })?;
    Some(first_entry() + index * STRIDE)
}

/// Redirects a writable slot that the loader has just bound, and says whether it now holds a shim.
pub fn rebind(slot: &AtomicUsize, callbacks: &'static Callbacks) -> bool {
    let _ =
        slot.fetch_update(
            Release,
            Relaxed,
            |bound| if is_shim(bound) { None } else { to(bound, callbacks, None) },
        );
    is_shim(slot.load(Relaxed))
}

fn shim_at(entry: usize) -> &'static Shim {
    // Its address was only given out after it was set, so this never waits.
    SHIMS[(entry - first_entry()) / STRIDE].wait()
}

/// Two words, which both ABIs return in registers.
#[repr(C)]
struct Call {
    target: usize,
    wants_after: usize,
}

extern "C" fn before(first: usize, second: usize, entry: usize) -> Call {
    let shim = shim_at(entry);
    let wants_after = transparently(|| (shim.callbacks.before)(first, second));
    Call { target: shim.target, wants_after: wants_after.into() }
}

extern "C" fn after(entry: usize, wants_after: usize) {
    let shim = shim_at(entry);
    transparently(|| {
        if wants_after != 0 {
            (shim.callbacks.after)();
        }
        // Only the loader knows which definition this object is to get, so the first call went to it, and it
        // has put its answer in the shim's place.
        if let Some(slot) = shim.unbound_slot {
            // SAFETY: the slot's object is loaded, since this call came from it, and the slot is writable,
            // since the loader binds it lazily.
            rebind(unsafe { AtomicUsize::from_ptr(slot as *mut usize) }, shim.callbacks);
        }
    });
}

/// Keeps `errno` as it was, and any panic in.
fn transparently<T: Default>(work: impl FnOnce() -> T + std::panic::UnwindSafe) -> T {
    // SAFETY: the C library gives each thread an `errno` that lives as long as the thread does.
    unsafe {
        let errno = *libc::__errno_location();
        let result = catch_unwind(work).unwrap_or_default();
        *libc::__errno_location() = errno;
        result
    }
}
