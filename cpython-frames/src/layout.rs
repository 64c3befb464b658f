//! Where each version of CPython keeps what is read, in bytes. x86-64 and arm64 do not differ.
//!
//! `tests/headers.rs` holds these against a version's headers, and so gives each field's name in C.

pub const OBJECT_TYPE: usize = 8;
/// Of a string, or of `bytes`.
pub const OBJECT_LENGTH: usize = 16;
pub const BYTES_DATA: usize = 32;
pub const STRING_STATE: usize = 32;
pub const TYPE_BASIC_SIZE: usize = 32;
pub const TYPE_FLAGS: usize = 168;
pub const TYPE_DICT_OFFSET: usize = 288;
pub const MODULE_DICT: usize = 16;
pub const DICT_KEYS: usize = 32;
pub const DICT_VALUES: usize = 40;
pub const THREAD_NEXT: usize = 8;
pub const THREAD_INTERPRETER: usize = 16;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub minor: u8,
    pub first_thread: FirstThread,
    pub thread: ThreadLayout,
    pub frame: FrameLayout,
    pub code: CodeLayout,
    /// The size of an ASCII string's header, and that of any other's.
    pub string_headers: (usize, usize),
    /// Where a class keeps the keys that its instances share. From 3.11.
    pub shared_keys: usize,
    /// Where an instance's values begin in their block.
    pub first_value: usize,
}

/// Where an interpreter's list of threads begins.
#[derive(Clone, Copy, Debug)]
pub enum FirstThread {
    At(usize),
    /// It may move between patch releases. `_PyRuntime` has the offset at this place.
    PublishedAt(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct ThreadLayout {
    /// The innermost frame, or the `_PyCFrame` that has it.
    pub frame: usize,
    pub in_cframe: Option<usize>,
    pub pthread: usize,
    /// A serial number, and the last of these fields.
    pub id: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameLayout {
    pub caller: usize,
    pub code: usize,
    /// An index up to 3.10, and then a pointer.
    pub instruction: usize,
    /// One byte, and the last of these fields: whether it is running up to 3.10, and then who owns it.
    pub state: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct CodeLayout {
    pub file: usize,
    pub name: usize,
    pub first_line: usize,
    pub line_table: usize,
    /// A frame that has not got to this instruction is still being made. From 3.11.
    pub first_traceable: Option<usize>,
    /// How much to read. From 3.11 the instructions begin here.
    pub header: usize,
}

const V3_9: Layout = Layout {
    minor: 9,
    first_thread: FirstThread::At(8),
    thread: ThreadLayout { frame: 24, in_cframe: None, pthread: 176, id: 256 },
    frame: FrameLayout { caller: 24, code: 32, instruction: 104, state: 116 },
    code: CodeLayout {
        file: 104,
        name: 112,
        first_line: 40,
        line_table: 120,
        first_traceable: None,
        header: 128,
    },
    string_headers: (48, 72),
    shared_keys: 0,
    first_value: 0,
};

const V3_10: Layout =
    Layout { minor: 10, frame: FrameLayout { instruction: 96, state: 108, ..V3_9.frame }, ..V3_9 };

const V3_11: Layout = Layout {
    minor: 11,
    first_thread: FirstThread::At(16),
    thread: ThreadLayout { frame: 56, in_cframe: Some(8), pthread: 152, id: 240 },
    frame: FrameLayout { caller: 48, code: 32, instruction: 56, state: 69 },
    code: CodeLayout {
        file: 112,
        name: 120,
        first_line: 72,
        line_table: 136,
        first_traceable: Some(168),
        header: 184,
    },
    shared_keys: 872,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    first_thread: FirstThread::At(72),
    thread: ThreadLayout { frame: 56, in_cframe: Some(0), pthread: 136, id: 224 },
    frame: FrameLayout { caller: 8, code: 0, instruction: 56, state: 70 },
    code: CodeLayout { first_line: 68, first_traceable: Some(176), header: 192, ..V3_11.code },
    string_headers: (40, 56),
    shared_keys: 880,
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    first_thread: FirstThread::PublishedAt(72),
    thread: ThreadLayout { frame: 72, in_cframe: None, pthread: 152, id: 224 },
    code: CodeLayout { first_traceable: Some(184), header: 200, ..V3_12.code },
    first_value: 8,
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame: FrameLayout { state: 74, ..V3_13.frame },
    code: CodeLayout { first_traceable: Some(192), header: 208, ..V3_13.code },
    ..V3_13
};

impl Layout {
    pub const ALL: [Self; 6] = [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14];

    /// That of CPython 3.`minor`.
    pub fn of(minor: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|layout| layout.minor == minor)
    }

    /// Whether each frame is an object of its own. Later ones lie side by side in a data stack.
    pub fn has_frame_objects(&self) -> bool {
        self.minor < 11
    }
}
