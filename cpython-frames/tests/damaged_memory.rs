//! No memory makes the reader panic, loop or exceed its limits.

mod image;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

#[test]
fn whole_memory_is_read_in_every_layout() {
    for version in 0..6 {
        let read = image::read_damaged(&[version]);
        assert_eq!(read.as_deref(), Some("loader job.py:31:load job.py:21:step job.py:11:main"));
    }
}

/// A pointer, a few bytes, or the largest value of a word.
fn edit() -> impl Strategy<Value = Vec<u8>> {
    let written = prop_oneof![
        any::<[u8; 2]>().prop_map(|[low, high]| vec![0, low, high]),
        vec(any::<u8>(), 2..9).prop_map(|bytes| [vec![bytes.len() as u8], bytes].concat()),
        Just([vec![8], vec![0xff; 8]].concat()),
    ];
    (any::<[u8; 3]>(), written).prop_map(|(when_and_where, written)| [&when_and_where[..], &written].concat())
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damaged_memory_is_read_within_the_limits(version: u8, edits in vec(edit(), 0..40)) {
        image::read_damaged(&[vec![version], edits.concat()].concat());
    }
}
