//! Any bytes as the text of an ftrace recording.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| funcmon_fuzz::check_profile(
    &[b"# tracer: nop\n", bytes].concat()
));
