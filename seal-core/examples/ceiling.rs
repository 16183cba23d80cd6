//! Prints how many megabytes a second one core hashes and encrypts, in cache, with the libraries that
//! the envelope uses. No sealer built on them can be faster; `bench/seal` compares with this.

use std::hint::black_box;
use std::time::Instant;

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit, Nonce};
use sha2::block_api::compress256;

fn main() {
    let cipher = ChaCha20Poly1305::new(&[1; 32].into());
    let hash = best_rate(hash_in_two_lanes);
    let encrypt = best_rate(|data| _ = black_box(cipher.encrypt_inout_detached(&Nonce::default(), &[], data.into())));
    println!("{hash:.0} {encrypt:.0}");
}

/// Two hashes that take turns are faster than one, and more are no faster.
fn hash_in_two_lanes(data: &mut [u8]) {
    let mut states = [[1; 8]; 2];
    for blocks in data.as_chunks::<64>().0.chunks(2) {
        states.iter_mut().zip(blocks.chunks(1)).for_each(|(state, block)| compress256(state, block));
    }
    black_box(states);
}

fn best_rate(work: impl Fn(&mut [u8])) -> f64 {
    let mut data = vec![1; 256 << 10];
    let rate = |_| {
        let start = Instant::now();
        work(&mut data);
        data.len() as f64 / start.elapsed().as_secs_f64() / 1e6
    };
    (0..1000).map(rate).fold(0.0, f64::max)
}
