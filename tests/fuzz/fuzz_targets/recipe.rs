//! Any bytes as `coreos/miniso.dat`: they are refused, or give an ISO within the stated size.

#![no_main]

use rackjoin::image::recipe::Recipe;
use rackjoin::sim::recipe::write;

const BASE_SIZE: u64 = 2 << 30;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Chance never finds an xz stream, so the bytes are also tried in place of each part of a sound recipe.
    static SOUND: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        write(&[7; 1 << 14], &[[1, 9, 300], [2, 400, 2048], [5, 70_000, 0]]).expect("it writes to memory")
    });
    let mut recipes = vec![bytes.to_vec()];
    if let [start, length, rest @ ..] = bytes {
        let (head, tail) = SOUND.split_at(usize::from(*start).min(SOUND.len()));
        recipes.push([head, rest, tail.get(usize::from(*length)..).unwrap_or_default()].concat());
    }
    for recipe in recipes.iter().filter_map(|bytes| Recipe::read(bytes, BASE_SIZE).ok()) {
        assert!(recipe.size() <= BASE_SIZE + (16 << 20));
    }
});
