//! A value for a `static` that has no lock, so that a fork can leave none held.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// Holds a value or none. A value that is replaced is never freed, so replace it rarely.
pub struct Leaked<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T: Sync> Leaked<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or a leaked box, whose contents were released with it.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| {
            let made: &'static T = Box::leak(Box::new(make()));
            let _ = self.0.compare_exchange(ptr::null_mut(), ptr::from_ref(made).cast_mut(), AcqRel, Acquire);
            self.get().unwrap_or(made)
        })
    }

    pub fn set(&self, value: T) {
        self.0.store(Box::into_raw(Box::new(value)), Release);
    }

    /// Async-signal-safe.
    pub fn clear(&self) {
        self.0.store(ptr::null_mut(), Release);
    }
}
