//! What a system call waits on: a file, a pipe, a socket or a child.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::sys::own_memory::OwnMemory;
use crate::sys::process::forks;
use crate::sys::socket;

/// A path is read in pieces that lie within one page, since the next page may not be there.
const PIECE_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Object {
    /// With its descriptor, if the call was given one.
    File(PathBuf, Option<i32>),
    /// Anything else that has a descriptor, in words.
    Channel(String),
    /// So many descriptors.
    Several(u32),
    /// Its id, if that is positive.
    Child(i32),
}

impl Object {
    pub fn of_descriptor(tid: u32, descriptor: i32) -> Option<Self> {
        let to_peer = |peer| Self::Channel(format!("the socket to {peer}"));
        // This is much cheaper than the link.
        if let Some(peer) = socket::peer(descriptor) {
            return Some(to_peer(peer));
        }
        let link = read_link(tid, descriptor)?;
        if link.is_absolute() {
            return Some(Self::File(link, Some(descriptor)));
        }
        Some(Self::Channel(match link.to_str()?.split_once(':')? {
            ("pipe", _) => "a pipe".into(),
            ("socket", _) => match (socket::connecting_to(descriptor), socket::own_address(descriptor)) {
                (Some(peer), _) => return Some(to_peer(peer)),
                (None, Some(own)) => format!("the socket at {own}"),
                (None, None) => "a socket".into(),
            },
            (_, kind) => format!("a descriptor of {}", kind.trim_matches(['[', ']'])),
        }))
    }

    /// The path at `address`. A relative one starts at `folder`, and with none at all the call is about `folder`.
    pub fn of_path(tid: u32, folder: i32, address: usize) -> Option<Self> {
        let bytes = if address == 0 { Vec::new() } else { read_string(address)? };
        let path = Path::new(OsStr::from_bytes(&bytes));
        if bytes.is_empty() && folder != libc::AT_FDCWD {
            return Self::of_descriptor(tid, folder);
        }
        let start = if path.is_absolute() { None } else { read_link(tid, folder) };
        Some(Self::File(start.unwrap_or_default().join(path).components().collect(), None))
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path, _) => path.display().fmt(f),
            Self::Channel(words) => f.write_str(words),
            Self::Several(count) => write!(f, "{count} descriptors"),
            Self::Child(pid @ 1..) => write!(f, "the process {pid}"),
            Self::Child(_) => f.write_str("a child process"),
        }
    }
}

/// The kernel makes these links' text from its own cache of names.
fn read_link(tid: u32, descriptor: i32) -> Option<PathBuf> {
    let link = match descriptor {
        libc::AT_FDCWD => format!("/proc/self/task/{tid}/cwd"),
        _ => format!("/proc/self/task/{tid}/fd/{descriptor}"),
    };
    std::fs::read_link(link).ok()
}

/// Whether all of `buffer` was filled.
pub fn read_memory(address: usize, buffer: &mut [u8]) -> bool {
    thread_local! {
        /// One for all the threads that this one looks at, since it may hold a descriptor.
        static MEMORY: RefCell<Option<(u32, Option<OwnMemory>)>> = const { RefCell::new(None) };
    }
    MEMORY.with_borrow_mut(|kept| {
        kept.take_if(|(opened_after, _)| *opened_after != forks());
        let (_, memory) = kept.get_or_insert_with(|| (forks(), OwnMemory::open().ok()));
        memory.as_mut().is_some_and(|memory| memory.read(address, buffer))
    })
}

fn read_string(address: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while bytes.len() < libc::PATH_MAX as usize {
        let start = address.checked_add(bytes.len())?;
        let piece = &mut [0; PIECE_BYTES][start % PIECE_BYTES..];
        read_memory(start, piece).then_some(())?;
        let end = memchr::memchr(0, piece);
        bytes.extend_from_slice(&piece[..end.unwrap_or(piece.len())]);
        if end.is_some() {
            return Some(bytes);
        }
    }
    None
}
