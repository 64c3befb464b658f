//! Any bytes as the text of an ftrace recording: they are refused, or give a report and a valid trace.
//!
//! `cargo +nightly fuzz run ftrace fuzz/corpus/ftrace fuzz/seeds/ftrace -- -max_total_time=600`

#![no_main]

mod merge;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| merge::check(&[b"# tracer: nop\n", bytes].concat()));
