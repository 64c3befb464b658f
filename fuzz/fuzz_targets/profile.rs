//! Any bytes as a profile: they are refused, or give a report and a valid trace.
//!
//! `cargo +nightly fuzz run profile fuzz/corpus/profile fuzz/seeds/profile -- -max_total_time=600`

#![no_main]

mod merge;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| merge::check(bytes));
