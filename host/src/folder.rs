//! Whether files could be made in a folder, which need not exist yet.

use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

/// A folder that is missing will be made in the nearest one that is not.
pub fn nearest_existing(folder: &Path) -> PathBuf {
    folder.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_else(|| "/".into())
}

/// The error is a sentence for the user.
pub fn check_writable(folder: &Path) -> Result<(), String> {
    let existing = nearest_existing(folder);
    match existing.is_dir() {
        true => access(&existing, AccessFlags::W_OK | AccessFlags::X_OK),
        false => Err(Errno::ENOTDIR),
    }
    .map_err(|error| format!("{} cannot be written: {}", folder.display(), error.desc().to_lowercase()))
}
