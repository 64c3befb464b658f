//! Any bytes as a log.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| funcmon_fuzz::check_log(bytes));
