//! Any bytes as a profile.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| funcmon_fuzz::check_profile(bytes));
