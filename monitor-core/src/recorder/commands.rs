//! Obeys the commands of `funcmon control`, and passes on those of `funcmon dump`.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::answers;
use super::state::{self, warn};
use crate::bell;
use crate::control::{Command, Cursor, FILE_NAME, apply, read_commands};
use crate::settings::Enabled;

/// Looks at the file from the sampler's thread.
#[derive(Default)]
pub(super) struct CommandReader {
    seen: Option<(PathBuf, [i64; 4])>,
}

impl CommandReader {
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
        let (new, refusals) = obey(&folder, &cursor, &commands);
        refusals.iter().for_each(|refusal| warn(refusal));
        answers::give(&folder, new.iter().filter(|command| command.dump).map(|command| command.id.as_str()));
    }
}

/// Returns the commands that are new, and why any of them were refused.
fn obey<'a>(folder: &Path, cursor: &Cursor, commands: &'a [Command]) -> (&'a [Command], Vec<String>) {
    let mut state = state::lock();
    if state.control != *cursor
        || state.settings.log_dir() != folder
        || state.settings.enabled == Enabled::Off
    {
        return Default::default();
    }
    state.control = Cursor::After(commands.last().map(|command| command.id.clone()));
    let Cursor::After(last) = cursor else { return Default::default() };
    let first_new =
        commands.iter().rposition(|command| Some(&command.id) == last.as_ref()).map_or(0, |at| at + 1);
    let mut refusals = Vec::new();
    for command in commands[first_new..].iter().filter(|command| !command.dump) {
        let mut settings = state.settings.clone();
        match command.settings.iter().try_for_each(|(key, value)| apply(&mut settings, key, value)) {
            Ok(()) => state.settings = settings,
            Err(why) => refusals.push(format!("a command from `funcmon control` is ignored: {why}")),
        }
        state.publish();
    }
    bell::WRITER.ring();
    (&commands[first_new..], refusals)
}
