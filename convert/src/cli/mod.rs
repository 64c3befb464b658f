//! The command line: one file for each command.

use std::ffi::OsString;

use clap::Parser;

#[derive(Parser)]
#[command(name = "funcmon", version, about = "Find the slow calls of a PyTorch job, and their causes")]
struct Arguments {}

/// Runs `funcmon` and returns its exit status. The first argument is the program's name.
pub fn funcmon(arguments: Vec<OsString>) -> u8 {
    Arguments::parse_from(arguments);
    0
}

/// Runs `log2trace` and returns its exit status.
pub fn log2trace(arguments: Vec<OsString>) -> u8 {
    funcmon(arguments)
}
