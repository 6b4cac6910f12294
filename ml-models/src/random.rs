//! The random numbers of training.
//!
//! A seed must give the same model in every release, and `rand` may change how it shuffles and
//! draws from a range in any of its own. So this has its own xoshiro256++ (Blackman and Vigna).

pub(crate) struct Random([u64; 4]);

impl Random {
    /// Spreads the seed over the state with SplitMix64.
    pub(crate) fn new(mut seed: u64) -> Self {
        Self(std::array::from_fn(|_| {
            seed = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (seed ^ seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            mixed ^ mixed >> 31
        }))
    }

    fn word(&mut self) -> u64 {
        let [a, b, c, d] = self.0;
        self.0 = [a ^ d ^ b, b ^ c ^ a, c ^ a ^ b << 17, (d ^ b).rotate_left(45)];
        a.wrapping_add(d).rotate_left(23).wrapping_add(a)
    }

    /// True with this probability.
    pub(crate) fn chance(&mut self, probability: f64) -> bool {
        self.word() < (probability * u64::MAX as f64) as u64
    }

    /// A number below `bound`, which is below 2^32. It scales a fraction of 32 bits, or of 64 if
    /// the rest could carry into the result (Canon's method).
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        let bound = u32::try_from(bound).expect("there are fewer than 2^32 rows");
        let mut draw = || (self.word() >> 32) * u64::from(bound);
        let scaled = draw();
        let rest = if scaled as u32 > bound.wrapping_neg() { draw() >> 32 } else { 0 };
        ((scaled + rest) >> 32) as usize
    }

    /// Fisher and Yates's shuffle, with as many places from one draw as fit in it.
    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        let mut start = 1;
        while start < items.len() {
            let (mut orders, mut end) = (start + 1, start + 1);
            while orders * (end + 1) <= u32::MAX as usize {
                end += 1;
                orders *= end;
            }
            let mut order = self.below(orders);
            for at in start..end.min(items.len()) {
                items.swap(at, order % (at + 1));
                order /= at + 1;
            }
            start = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_words_are_those_of_the_published_generator() {
        let mut random = Random([1, 2, 3, 4]);
        let words = [(); 4].map(|()| random.word());
        assert_eq!(words, [41_943_041, 58_720_359, 3_588_806_011_781_223, 3_591_011_842_654_386]);
    }

    #[test]
    fn a_shuffle_puts_an_item_in_every_place_equally_often() {
        let (mut random, mut counts) = (Random::new(1), [[0_u32; 25]; 25]);
        for _ in 0..25_000 {
            let mut items: [usize; 25] = std::array::from_fn(|item| item);
            random.shuffle(&mut items);
            items.iter().enumerate().for_each(|(place, &item)| counts[item][place] += 1);
        }
        assert!(counts.as_flattened().iter().all(|count| count.abs_diff(1000) < 140), "{counts:?}");
    }
}
