//! Two spans at once. One hash leaves a processor's SHA unit waiting on its own last result, so two that take turns
//! run a third faster.

use sha2::digest::array::Array;
use sha2::digest::block_api::{CoreProxy, UpdateCore};
use sha2::{Digest, Sha256};

/// SHA-256 of each slice.
pub(super) fn digest_both(slices: [&[u8]; 2]) -> [[u8; 32]; 2] {
    let mut hashes = [(); 2].map(|()| Sha256::new().decompose());
    let [blocks, other_blocks] = slices.map(|slice| Array::slice_as_chunks(slice).0);
    let mut done = 0_usize;
    for (block, other_block) in blocks.iter().zip(other_blocks) {
        let [(hash, _), (other_hash, _)] = &mut hashes;
        hash.update_blocks(core::slice::from_ref(block));
        other_hash.update_blocks(core::slice::from_ref(other_block));
        done = done.wrapping_add(block.len());
    }
    zip(hashes, slices).map(|((hash, buffer), slice)| {
        Sha256::compose(hash, buffer).chain_update(slice.get(done..).unwrap_or_default()).finalize().into()
    })
}

pub(super) fn zip<A, B>([a, other_a]: [A; 2], [b, other_b]: [B; 2]) -> [(A, B); 2] {
    [(a, b), (other_a, other_b)]
}
