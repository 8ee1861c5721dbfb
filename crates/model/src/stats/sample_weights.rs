//! How much of a tag's exact elapsed time each part of a budget's sample stands for.
//!
//! A budget seeks out unusually slow requests, so the sample has too many of them. They are kept apart, under
//! [`SLOW_REQUESTS_CONTEXT`], and stand only for the requests of about their length. The others stand for the rest.

use crate::{FxIndexMap, Histogram, Measure, PartitionKey, Profile, SLOW_REQUESTS_CONTEXT, Tag};

/// Recording can make a request up to about this many times as long as its unrecorded like.
const MOST_SLOWDOWN: u64 = 2;

#[derive(Default)]
pub struct SampleWeights {
    /// By partition. Empty if every request was recorded.
    weights: Vec<f64>,
    /// Each tag's time in requests that no recorded one stands for.
    unsampled: FxIndexMap<Tag, f64>,
}

/// The recorded requests of one tag: either the unusually slow ones, or the others.
#[derive(Default)]
struct Stratum {
    elapsed: f64,
    lengths: Histogram,
}

#[derive(Default)]
struct Requests {
    elapsed: f64,
    lengths: Histogram,
    slow: Stratum,
    usual: Stratum,
}

impl Requests {
    fn slow_weight(&self) -> f64 {
        let Some(shortest) = self.slow.lengths.shortest() else { return 1.0 };
        let [all, slow, usual] = [&self.lengths, &self.slow.lengths, &self.usual.lengths]
            .map(|it| it.sum_from(shortest / MOST_SLOWDOWN));
        // Histograms are inexact, and the usual ones must at least stand for themselves.
        let most = (self.elapsed - self.usual.elapsed) / self.slow.elapsed.max(1.0);
        (all / (slow + usual).max(1.0)).min(most).max(1.0)
    }

    fn usual_time(&self) -> f64 {
        (self.elapsed - self.slow_weight() * self.slow.elapsed).max(0.0)
    }

    fn usual_weight(&self) -> f64 {
        if self.usual.elapsed > 0.0 { self.usual_time() / self.usual.elapsed } else { 1.0 }
    }
}

impl SampleWeights {
    pub fn new(profile: &Profile) -> Self {
        if profile.sample_size().is_none() {
            return Self::default();
        }
        let mut by_tag = FxIndexMap::<&Tag, Requests>::default();
        for (key, partition) in &profile.partitions {
            let Some(tag) = &key.tag else { continue };
            let (requests, values) = (by_tag.entry(tag).or_default(), &partition.values);
            requests.elapsed += values[Measure::Elapsed] as f64;
            requests.lengths.add(&partition.block_durations);
            let recorded = values[Measure::Elapsed].saturating_sub(values[Measure::UnrecordedTime]);
            if recorded > 0 {
                let is_slow = profile.is_of_slow_requests(key);
                let stratum = if is_slow { &mut requests.slow } else { &mut requests.usual };
                stratum.elapsed += recorded as f64;
                stratum.lengths.add(&partition.block_durations);
            }
        }
        let weight = |key: &PartitionKey| match &key.tag {
            None => 1.0,
            Some(tag) if profile.is_of_slow_requests(key) => by_tag[tag].slow_weight(),
            Some(tag) => by_tag[tag].usual_weight(),
        };
        let unsampled = by_tag.iter().filter(|it| it.1.usual.elapsed == 0.0);
        Self {
            weights: profile.partitions.iter().map(|it| weight(&it.0)).collect(),
            unsampled: unsampled.map(|(&tag, it)| (tag.clone(), it.usual_time())).collect(),
        }
    }

    pub fn of(&self, partition: usize) -> f64 {
        self.weights.get(partition).copied().unwrap_or(1.0)
    }

    /// The time in requests that no recorded one stands for: of one tag, or of all.
    pub fn unsampled(&self, tag: Option<&Tag>) -> f64 {
        match tag {
            Some(tag) => self.unsampled.get(tag).copied().unwrap_or(0.0),
            None => self.unsampled.values().sum(),
        }
    }
}

impl Profile {
    fn is_of_slow_requests(&self, key: &PartitionKey) -> bool {
        key.context.is_some_and(|it| self.context(it).id == SLOW_REQUESTS_CONTEXT)
    }

    /// How many of the recorded requests were unusually slow.
    pub fn recorded_slow_requests(&self) -> u128 {
        let slow = self.partitions.iter().filter(|it| self.is_of_slow_requests(&it.0));
        slow.map(|it| u128::from(it.1.values[Measure::Blocks])).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Context, Partition};

    const MILLISECOND: u64 = 1_000_000;

    /// Each list has pairs of a count of requests and their milliseconds.
    fn weights([timed, usual, slow]: [&[(u64, u64)]; 3]) -> SampleWeights {
        let partition = |(context, requests): (Option<u32>, &[(u64, u64)])| {
            let mut partition = Partition::default();
            for &(count, length) in requests {
                (0..count).for_each(|_| partition.block_durations.note(length * MILLISECOND));
                partition.values[Measure::Blocks] += count;
                partition.values[Measure::Elapsed] += count * length * MILLISECOND;
            }
            if context.is_none() {
                partition.values[Measure::Unrecorded] = partition.values[Measure::Blocks];
                partition.values[Measure::UnrecordedTime] = partition.values[Measure::Elapsed];
            }
            (PartitionKey { session: 0, context, tag: Some(Tag::Int(1)) }, partition)
        };
        SampleWeights::new(&Profile {
            contexts: [0, SLOW_REQUESTS_CONTEXT]
                .map(|id| Context { id, ..Context::default() })
                .into(),
            partitions: [(None, timed), (Some(0), usual), (Some(1), slow)].map(partition).into(),
            ..Profile::default()
        })
    }

    fn rounded(weights: &SampleWeights) -> [f64; 3] {
        [weights.of(1), weights.of(2), weights.unsampled(None) / MILLISECOND as f64].map(f64::round)
    }

    #[test]
    fn slow_requests_stand_only_for_their_like() {
        let found = weights([&[(1998, 5), (9, 100)], &[(2, 5)], &[(3, 100)]]);
        assert_eq!(rounded(&found), [1000.0, 4.0, 0.0]);
    }

    #[test]
    fn slow_requests_that_have_become_usual_are_not_counted_twice() {
        let found = weights([&[(95, 100)], &[(2, 100)], &[(3, 100)]]);
        assert_eq!(rounded(&found), [20.0, 20.0, 0.0]);
    }

    #[test]
    fn nothing_stands_for_usual_requests_if_none_was_recorded() {
        let found = weights([&[(2000, 5), (9, 100)], &[], &[(3, 100)]]);
        assert_eq!(rounded(&found), [1.0, 4.0, 10_000.0]);
    }
}
