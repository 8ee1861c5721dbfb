//! How the native file holds histograms, and the slowest blocks.

use std::sync::Arc;

use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize, Serializer};

use super::values::bounded;
use crate::{Histogram, LAST_BUCKET, Slow};

impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let pairs = self.buckets().iter().flat_map(|&(bucket, count)| [bucket.into(), count]);
        [self.short].into_iter().chain(pairs).collect::<Vec<_>>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (numbers, mut histogram): (Vec<u64>, _) = (bounded(deserializer)?, Self::default());
        let malformed = || de::Error::custom("a histogram is malformed");
        let (short, rest) = numbers.split_first().ok_or_else(malformed)?;
        let (pairs, []) = rest.as_chunks() else { return Err(malformed()) };
        histogram.short = *short;
        for &[bucket, count] in pairs {
            let bucket = u16::try_from(bucket).ok().filter(|&it| it <= LAST_BUCKET);
            histogram.add_to_bucket(bucket.ok_or_else(malformed)?, count);
        }
        Ok(histogram)
    }
}

struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Serialize for Slow {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.among, self.elapsed, self.began_ns, Bytes(&self.profile)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Slow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (among, elapsed, began_ns, profile) = <(_, _, _, &[u8])>::deserialize(deserializer)?;
        Ok(Self { among, elapsed, began_ns, profile: Arc::from(profile) })
    }
}
