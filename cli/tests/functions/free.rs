//! What only a module may do.

use std::collections::HashSet;

use splinter_api::Db;

static mut CALLS: u32 = 0;

/// A word from a build script, the calls that a static has counted, and the number of different words.
pub async fn count(_: &Db, text: &str) -> String {
    // SAFETY: there is one thread.
    let calls = unsafe {
        CALLS += 1;
        CALLS
    };
    let words = HashSet::<_>::from_iter(text.split(' ')).len();
    format!("{} {calls} {}", helper::WORD, itoa::Buffer::new().format(words))
}

/// Makes, grows, shrinks and drops blocks of many sizes, and tells whether each kept its own bytes.
pub async fn churn(_: &Db, rounds: u32) -> bool {
    #[repr(align(256))]
    struct Aligned(#[expect(dead_code)] u8);

    let (mut blocks, mut state) = (vec![Vec::new(); 32], 1_u64);
    (0..rounds).all(|_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (slot, len) = ((state >> 59) as usize, (state >> 20) as usize % (2 << ((state >> 45) % 19)));
        let is_intact = blocks[slot].iter().all(|&it| it == slot as u8);
        blocks[slot].resize(len, slot as u8);
        blocks[slot].shrink_to_fit();
        let aligned = Box::new(Aligned(0));
        is_intact && std::hint::black_box(&raw const *aligned).addr() % 256 == 0
    })
}

pub async fn overflow(_: &Db, number: u8) -> u8 {
    number + 1
}
