//! Live control, through a file in the log folder. No port is opened.
//!
//! The file lists the latest commands. A process notes the last one when it starts to watch and obeys those
//! that come after it, so no clocks need to agree between nodes.

use std::fs::{self, DirBuilder, Metadata, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::recorder::state::{self, warn};
use crate::settings::{Enabled, Settings};

pub const FILE_NAME: &str = ".funcmon-control";
const KEPT_COMMANDS: usize = 32;
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Command {
    id: String,
    settings: Vec<(String, String)>,
}

/// Changes one setting of a running process. Switched off, it goes on listening.
pub fn apply(settings: &mut Settings, key: &str, value: &str) -> Result<(), String> {
    if matches!(key, "log_dir" | "run_id") {
        return Err(format!("{key} cannot be changed in a running job; set it when the job starts"));
    }
    settings.set(key, value)?;
    if settings.enabled == Enabled::Off {
        settings.enabled = Enabled::Standby;
    }
    Ok(())
}

/// Gives a command to the processes that watch `folder`, which is made if it is missing.
pub fn send(folder: &Path, settings: Vec<(String, String)>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o750).create(folder)?;
    let (owner, user) = (folder.metadata()?.uid(), nix::unistd::geteuid());
    if !user.is_root() && user.as_raw() != owner {
        let why =
            format!("only the folder's owner (user id {owner}) may control it; run the command as that user");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
    }
    // Some network file systems cannot lock a folder. Two commands at one moment may then lose one.
    let lock = fs::File::open(folder)?;
    let _ = lock.lock();
    let mut commands = read_commands(folder).unwrap_or_default();
    let id = format!("{}-{}", crate::clock::anchor().epoch_ns, std::process::id());
    let draft = folder.join(format!("{FILE_NAME}.{id}"));
    commands.push(Command { id, settings });
    let text = serde_json::to_vec(&commands[commands.len().saturating_sub(KEPT_COMMANDS)..])?;
    let written =
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft).and_then(|mut file| {
            file.write_all(&text)?;
            file.set_permissions(fs::Permissions::from_mode(0o644))
        });
    written
        .and_then(|()| fs::rename(&draft, folder.join(FILE_NAME)))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}

fn read_commands(folder: &Path) -> io::Result<Vec<Command>> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = OpenOptions::new().read(true).custom_flags(flags).open(folder.join(FILE_NAME))?;
    let metadata = file.metadata()?;
    let owners = [folder.metadata()?.uid(), 0];
    if !metadata.is_file() || !owners.contains(&metadata.uid()) || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("someone other than the folder's owner could have written it"));
    }
    let mut text = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

/// How far a process has read. A forked child goes on from where its parent was.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum Cursor {
    #[default]
    NotStarted,
    After(Option<String>),
}

impl Cursor {
    pub fn has_started(&self) -> bool {
        *self != Self::NotStarted
    }
}

/// Looks at the file from the background thread.
#[derive(Default)]
pub(crate) struct Watcher {
    seen: Option<(PathBuf, [i64; 4])>,
}

impl Watcher {
    pub fn poll(&mut self) {
        let state = state::lock();
        let (folder, cursor) = (state.settings.log_dir().to_owned(), state.control.clone());
        drop(state);
        let path = folder.join(FILE_NAME);
        crate::sys::process::revalidate(&folder);
        crate::sys::process::revalidate(&path);
        let version =
            |file: Metadata| [file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()];
        let seen = path.symlink_metadata().ok().map(|file| (path.clone(), version(file)));
        if cursor.has_started() && (seen.is_none() || seen == self.seen) {
            return;
        }
        self.seen = seen;
        let commands = match self.seen.as_ref().map(|_| read_commands(&folder)) {
            Some(Err(error)) => {
                warn(&format!("{} is ignored: {error}; delete it and use `funcmon control`", path.display()));
                if cursor.has_started() {
                    return;
                }
                Vec::new()
            }
            commands => commands.and_then(Result::ok).unwrap_or_default(),
        };
        obey(&folder, &cursor, &commands).iter().for_each(|refusal| warn(refusal));
    }
}

/// Returns why any commands were refused.
fn obey(folder: &Path, cursor: &Cursor, commands: &[Command]) -> Vec<String> {
    let mut state = state::lock();
    if state.control != *cursor
        || state.settings.log_dir() != folder
        || state.settings.enabled == Enabled::Off
    {
        return Vec::new();
    }
    state.control = Cursor::After(commands.last().map(|command| command.id.clone()));
    let Cursor::After(last) = cursor else { return Vec::new() };
    let first_new =
        commands.iter().rposition(|command| Some(&command.id) == last.as_ref()).map_or(0, |at| at + 1);
    let mut refusals = Vec::new();
    for command in &commands[first_new..] {
        let mut settings = state.settings.clone();
        match command.settings.iter().try_for_each(|(key, value)| apply(&mut settings, key, value)) {
            Ok(()) => state.settings = settings,
            Err(why) => refusals.push(format!("a command from `funcmon control` is ignored: {why}")),
        }
        state.publish();
    }
    refusals
}
