//! The terminal, taken over and given back as it was.

use std::fs::File;
use std::io::{self, Read, Stdout};
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use ratatui::Frame;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{
    EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, execute};

const PAGE_ROWS: isize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Quit,
    Suspend,
    Pause,
    Sort,
    Scroll(isize),
}

pub struct Terminal {
    /// Never dropped: it would complain on standard error, and panic if the terminal is gone.
    drawn: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
    /// Read directly, because crossterm's reader spins for ever on a terminal that has hung up.
    keyboard: File,
}

impl Terminal {
    pub fn enter() -> Result<Self> {
        let enter = || -> io::Result<Self> {
            let drawn = ManuallyDrop::new(ratatui::Terminal::new(CrosstermBackend::new(io::stdout()))?);
            let terminal = Self { drawn, keyboard: File::open("/dev/tty")? };
            enable_raw_mode()?;
            execute!(io::stdout(), EnterAlternateScreen)?;
            Ok(terminal)
        };
        enter().context("cannot take over the terminal; use --once")
    }

    /// It follows the terminal's size.
    pub fn draw(&mut self, render: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        self.drawn.draw(render).map(drop)
    }

    /// What is typed within `patience`.
    pub fn keys(&mut self, patience: Duration) -> Vec<Key> {
        let timeout = PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX);
        let ready = poll(&mut [PollFd::new(self.keyboard.as_fd(), PollFlags::POLLIN)], timeout);
        if matches!(ready, Ok(0) | Err(Errno::EINTR)) {
            return Vec::new();
        }
        let mut typed = [0; 256];
        match self.keyboard.read(&mut typed) {
            Ok(length @ 1..) => parse_keys(&typed[..length]),
            _ => vec![Key::Quit],
        }
    }

    /// Stops the job as Ctrl-Z does, and takes the terminal again when the shell resumes it.
    pub fn suspend(self) -> Result<Self> {
        drop(self);
        killpg(nix::unistd::getpgrp(), Signal::SIGTSTP)?;
        Self::enter()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
        let _ = disable_raw_mode();
    }
}

fn parse_keys(mut typed: &[u8]) -> Vec<Key> {
    const CTRL_C: u8 = 3;
    const CTRL_Z: u8 = 26;
    const ESCAPE: u8 = 27;

    let mut keys = Vec::new();
    while !typed.is_empty() {
        let length = match typed {
            [ESCAPE, b'[' | b'O', rest @ ..] => {
                rest.iter().position(|byte| *byte >= b'@').map_or(typed.len(), |end| end + 3)
            }
            _ => 1,
        };
        let (key, rest) = typed.split_at(length);
        keys.extend(match key {
            [b'q' | b'Q' | CTRL_C] => Some(Key::Quit),
            [CTRL_Z] => Some(Key::Suspend),
            [b' ' | b'p'] => Some(Key::Pause),
            [b's'] => Some(Key::Sort),
            [b'k'] | [ESCAPE, _, b'A'] => Some(Key::Scroll(-1)),
            [b'j'] | [ESCAPE, _, b'B'] => Some(Key::Scroll(1)),
            b"\x1b[5~" => Some(Key::Scroll(-PAGE_ROWS)),
            b"\x1b[6~" => Some(Key::Scroll(PAGE_ROWS)),
            _ => None,
        });
        typed = rest;
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_sequence_is_no_key() {
        let f2_between_others = b"s\x1bOQ\x1b[B\x1b[1;5Q\x03\x1b[";
        assert_eq!(parse_keys(f2_between_others), [Key::Sort, Key::Scroll(1), Key::Quit]);
    }
}
