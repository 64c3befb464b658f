//! A weak reference for each thread, which a hook may read while the job holds any lock.
//!
//! A `thread_local!` of a loaded library will not do: a thread's first use of one allocates.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::{Arc, Weak};

use super::leaked::Leaked;

pub struct ThreadSlot<T> {
    /// `None` if the process has used up its keys.
    key: Leaked<Option<libc::pthread_key_t>>,
    value: PhantomData<fn() -> T>,
}

impl<T> ThreadSlot<T> {
    pub const fn empty() -> Self {
        Self { key: Leaked::empty(), value: PhantomData }
    }

    #[inline]
    pub fn get(&self) -> Option<Arc<T>> {
        self.stored()?.upgrade()
    }

    /// The reference is leaked unless the thread replaces it with `None` before it ends.
    pub fn set(&self, value: Option<&Arc<T>>) {
        let Some(key) = *self.key.get_or_init(new_key) else { return };
        let (old, new) = (self.stored(), value.map_or(ptr::null(), |value| Arc::downgrade(value).into_raw()));
        // SAFETY: the key is never deleted.
        if unsafe { libc::pthread_setspecific(key, new.cast()) } == 0 {
            drop(old.map(ManuallyDrop::into_inner));
        }
    }

    #[inline]
    fn stored(&self) -> Option<ManuallyDrop<Weak<T>>> {
        // SAFETY: the key is never deleted. Its value is null, or from `into_raw` on this thread and still counted.
        unsafe {
            let value = libc::pthread_getspecific((*self.key.get()?)?);
            (!value.is_null()).then(|| ManuallyDrop::new(Weak::from_raw(value.cast())))
        }
    }
}

fn new_key() -> Option<libc::pthread_key_t> {
    let mut key = 0;
    // SAFETY: `key` has room for the result, and there is no destructor.
    (unsafe { libc::pthread_key_create(&raw mut key, None) } == 0).then_some(key)
}
