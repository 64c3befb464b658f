//! Any bytes as an interpreter's memory, which changes while it is read.

#![no_main]

#[path = "../../cpython-frames/tests/image/mod.rs"]
mod image;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| _ = image::read_damaged(bytes));
