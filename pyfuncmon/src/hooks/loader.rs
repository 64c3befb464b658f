//! Lists the loaded objects. The loader's lock is held meanwhile, so none can be unloaded.

use std::ffi::{c_int, c_void};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::elf::Object;

/// How many objects the process has ever loaded and unloaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoadCounts {
    pub loads: u64,
    pub unloads: u64,
}

type Visitor<'a> = &'a mut dyn FnMut(&Object, LoadCounts) -> ControlFlow<()>;

/// Says whether every object was visited. The list includes objects that are not relocated yet.
pub fn for_each_object(mut visit: impl FnMut(&Object, LoadCounts) -> ControlFlow<()>) -> bool {
    let mut visitor: Visitor = &mut visit;
    // SAFETY: the callback is given the visitor that it expects, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visitor).cast()) == 0 }
}

unsafe extern "C" fn callback(info: *mut libc::dl_phdr_info, _size: usize, visitor: *mut c_void) -> c_int {
    // SAFETY: `info` is the loader's, the object does not outlive this call, and nothing else uses the visitor.
    let (info, object, visit) = unsafe { (&*info, Object::new(&*info), &mut *visitor.cast::<Visitor>()) };
    let Some(object) = object else { return 0 };
    let counts = LoadCounts { loads: info.dlpi_adds, unloads: info.dlpi_subs };
    catch_unwind(AssertUnwindSafe(|| visit(&object, counts).is_break())).unwrap_or(true).into()
}
