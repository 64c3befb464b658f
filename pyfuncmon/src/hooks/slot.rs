//! Points GOT slots at shims. When in doubt it leaves a slot alone, and says why.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::io::Error;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::elf::{Import, Object};
use super::shim::{self, Watcher};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The loader may still write to the slot, or take away the right to write.
    StillLoading,
    /// A system call failed with this `errno`.
    Refused(i32),
    NoShimLeft,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StillLoading => {
                out.write_str("it is still being loaded, or another tool has unprotected it")
            }
            Self::Refused(errno) => write!(out, "it cannot be changed: {}", Error::from_raw_os_error(*errno)),
            Self::NoShimLeft => write!(out, "all {} shims are in use", shim::CAPACITY),
        }
    }
}

/// How some slots stand.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub redirected: usize,
    /// Why one was left alone.
    pub obstacle: Option<Obstacle>,
    /// Whether they need another look: the loader has not filled one yet, or a thread that was binding one
    /// just as it was redirected may undo that.
    pub unsettled: bool,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.redirected += other.redirected;
        self.obstacle = self.obstacle.or(other.obstacle);
        self.unsettled |= other.unsettled;
    }
}

/// Redirects each of the object's slots for which `watcher_for` has a watcher. It may be called again.
pub fn redirect(object: &Object, watcher_for: impl Fn(&CStr) -> Option<&'static Watcher>) -> Tally {
    let mut tally = Tally::default();
    object.for_each_import(|import| {
        if let Some(watcher) = watcher_for(import.name) {
            tally.add(&redirect_one(object, &import, watcher).unwrap_or_else(|obstacle| Tally {
                redirected: 0,
                obstacle: Some(obstacle),
                unsettled: obstacle == Obstacle::StillLoading,
            }));
        }
    });
    tally
}

fn redirect_one(object: &Object, import: &Import, watcher: &'static Watcher) -> Result<Tally, Obstacle> {
    let done = |redirected, unsettled| Ok(Tally { redirected, obstacle: None, unsettled });
    // Asked before the slot is read: protecting the page is the last thing that the loader does to it.
    let guarded_page = guarded_page(object, import.slot);
    let loading = guarded_page.is_some() && is_writable(import.slot)?;
    let target = import.slot.load(Relaxed);
    if shim::is_shim(target) {
        return done(1, false);
    }
    // Until it is relocated, a slot holds 0 or its PLT stub's address in the file.
    if loading || (target != 0 && object.base() != 0 && object.contains(target.wrapping_add(object.base()))) {
        return Err(Obstacle::StillLoading);
    }
    // A slot that is not bound yet points at a stub in its own object.
    let unbound = object.contains(target);
    if target == 0 || (unbound && (!import.through_plt || guarded_page.is_some())) {
        // A weak symbol that nobody defines, or a second way into the PLT, whose own slot is redirected.
        return done(0, target == 0 && guarded_page.is_none());
    }

    let shim = shim::to(target, watcher, unbound.then_some(import.slot)).ok_or(Obstacle::NoShimLeft)?;
    let swap = || {
        import.slot.compare_exchange(target, shim, Release, Relaxed).or_else(|bound| {
            // The loader has bound it meanwhile.
            shim::rebind(import.slot, watcher).then_some(bound).ok_or(Obstacle::StillLoading)
        })
    };
    match guarded_page {
        Some(page) => while_writable(page, swap)??,
        None if is_writable(import.slot)? => swap()?,
        None => return Err(Obstacle::Refused(libc::EACCES)),
    };
    done(1, unbound)
}

fn page_size() -> usize {
    // SAFETY: it takes and returns plain numbers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The slot's page, if RELRO covers it.
fn guarded_page(object: &Object, slot: &AtomicUsize) -> Option<usize> {
    let page_of = |address: usize| address - address % page_size();
    let (relro, page) = (object.relro()?, page_of(slot.as_ptr() as usize));
    (page_of(relro.start)..page_of(relro.end)).contains(&page).then_some(page)
}

/// Has the kernel add 0 to the slot, atomically: it fails cleanly where a write of ours would crash.
fn is_writable(slot: &AtomicUsize) -> Result<bool, Obstacle> {
    let unused = 0u32;
    let operation = libc::FUTEX_WAKE_OP | libc::FUTEX_PRIVATE_FLAG;
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    // SAFETY: both words are mapped and aligned, neither changes, and no thread waits on either.
    let result = unsafe {
        libc::syscall(libc::SYS_futex, &raw const unused, operation, 0usize, 0usize, slot.as_ptr(), add_zero)
    };
    match refusal() {
        _ if result >= 0 => Ok(true),
        Obstacle::Refused(libc::EFAULT) => Ok(false),
        other => Err(other),
    }
}

fn while_writable<T>(page: usize, write: impl FnOnce() -> T) -> Result<T, Obstacle> {
    // SAFETY: the page is RELRO data, which was found read-only and is left so. It is readable throughout.
    let protect = |rights| unsafe { libc::mprotect(page as *mut c_void, page_size(), rights) };
    if protect(libc::PROT_READ | libc::PROT_WRITE) != 0 {
        return Err(refusal());
    }
    let result = write();
    protect(libc::PROT_READ);
    Ok(result)
}

fn refusal() -> Obstacle {
    Obstacle::Refused(Error::last_os_error().raw_os_error().unwrap_or(0))
}
