//! Log-linear histograms of durations, which merge exactly.

use smallvec::SmallVec;

/// A call that is shorter than this is counted, but its length is not kept.
pub const LEAST_LONG_NS: u64 = 1 << 16;
/// Buckets for each power of two. With 16, a bucket's middle is within 3.2% of every length in it.
const STEPS: u64 = 16;
pub const LAST_BUCKET: u16 = bucket(u64::MAX);

const fn bucket(length: u64) -> u16 {
    let shift = (length | STEPS).ilog2() - STEPS.ilog2();
    (shift as u64 * STEPS + (length >> shift)) as u16
}

fn middle(bucket: u16) -> u64 {
    let shift = (u64::from(bucket) / STEPS).saturating_sub(1);
    ((u64::from(bucket) - shift * STEPS) << shift) + (1 << shift) / 2
}

/// The 50th, 90th and 99th percentiles, where known.
pub type Percentiles = [Option<u64>; 3];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The number of durations too short to have a bucket.
    pub short: u64,
    /// Bucket numbers and their counts, sorted. No count is zero. One is stored inline, since a request
    /// calls most functions once.
    buckets: SmallVec<[(u16, u64); 1]>,
}

impl Histogram {
    pub fn is_empty(&self) -> bool {
        self.short == 0 && self.buckets.is_empty()
    }

    pub fn buckets(&self) -> &[(u16, u64)] {
        &self.buckets
    }

    pub fn clear(&mut self) {
        self.short = 0;
        self.buckets.clear();
    }

    #[inline]
    pub fn note(&mut self, length: u64) {
        self.add_to_bucket(bucket(length), 1);
    }

    /// Takes back one duration, and says whether there was any like it.
    pub fn remove(&mut self, length: u64) -> bool {
        let Ok(at) = self.buckets.binary_search_by_key(&bucket(length), |it| it.0) else {
            return false;
        };
        self.buckets[at].1 -= 1;
        if self.buckets[at].1 == 0 {
            self.buckets.remove(at);
        }
        true
    }

    #[inline]
    pub fn add_to_bucket(&mut self, bucket: u16, count: u64) {
        // Similar lengths fill consecutive buckets, so the distance from the middle one usually avoids a search.
        let middle = self.buckets.len() / 2;
        let from_middle = self.buckets.get(middle).map_or(0, |it| it.0);
        let guess = (middle + usize::from(bucket)).wrapping_sub(from_middle.into());
        if let Some((_, sum)) = self.buckets.get_mut(guess).filter(|it| it.0 == bucket) {
            return *sum = sum.saturating_add(count);
        }
        self.search_and_add(bucket, count);
    }

    #[inline(never)]
    fn search_and_add(&mut self, bucket: u16, count: u64) {
        match self.buckets.binary_search_by_key(&bucket, |it| it.0) {
            Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(count),
            Err(at) if count > 0 => self.buckets.insert(at, (bucket, count)),
            Err(_) => {}
        }
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        self.short = self.short.saturating_add(other.short);
        for &(bucket, count) in &other.buckets {
            self.add_to_bucket(bucket, count);
        }
    }

    /// The number of durations in the bucket of `length` or above.
    pub fn count_from(&self, length: u64) -> u128 {
        let longer = self.buckets.iter().filter(|it| it.0 >= bucket(length));
        longer.map(|it| u128::from(it.1)).sum()
    }

    /// The approximate sum of the durations that [`Self::count_from`] counts.
    pub fn sum_from(&self, length: u64) -> f64 {
        let longer = self.buckets.iter().filter(|it| it.0 >= bucket(length));
        longer.map(|it| middle(it.0) as f64 * it.1 as f64).sum()
    }

    pub fn shortest(&self) -> Option<u64> {
        self.buckets.first().map(|it| middle(it.0))
    }

    /// Nearest-rank percentiles, capped at `longest`. `more_short` adds to the count of short durations.
    pub fn percentiles(&self, more_short: u128, longest: u128) -> Percentiles {
        let short = u128::from(self.short) + more_short;
        [50, 90, 99].map(|percent| {
            let count = short + self.count_from(0);
            let rank = (count * percent).div_ceil(100);
            let mut seen = short;
            let (found, _) = self.buckets.iter().find(|(_, count)| {
                seen += u128::from(*count);
                rank > short && seen >= rank
            })?;
            let longest = u64::try_from(longest).unwrap_or(u64::MAX);
            let is_longest = rank == count && bucket(longest) == *found;
            Some(if is_longest { longest } else { middle(*found).min(longest) })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buckets_middle_is_near_all_that_is_in_it() {
        let mut random = fastrand::Rng::with_seed(0);
        for length in (0..10_000).map(|_| random.u64(..) >> random.u32(..64)).chain([0, u64::MAX]) {
            assert!(middle(bucket(length)).abs_diff(length) <= length / 32, "{length}");
            assert!(bucket(length) <= bucket(length.saturating_add(1)));
        }
    }

    #[test]
    fn the_last_rank_is_the_longest_and_not_its_buckets_middle() {
        let mut histogram = Histogram::default();
        histogram.note(503_000_000);
        assert_eq!(histogram.percentiles(0, 503_000_000), [Some(503_000_000); 3]);
    }

    #[test]
    fn percentiles_go_by_the_nearest_rank() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.percentiles(0, 99), [None; 3]);
        for length in 1..=10 {
            histogram.note(length);
        }
        assert_eq!(histogram.percentiles(0, 99), [5, 9, 10].map(Some));
        assert_eq!(histogram.percentiles(10, 9), [None, Some(8), Some(9)]);
    }
}
