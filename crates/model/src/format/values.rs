//! How the native file encodes records, histograms and other values in msgpack.
//!
//! The bulk is rows: arrays of unsigned integers with trailing zeros left out. Readers ignore columns that they
//! do not know, so later versions can append some.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, IgnoredAny, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    Error, Histogram, Kinds, LAST_BUCKET, Level, Line, Measure, NONE, Nesting, Record, Relation,
    STORED, SessionId, Slow, Values,
};

/// The most entries in any one array.
const MOST_ROWS: usize = 20_000_000;

pub struct Numbers<const N: usize>(pub [u64; N]);

impl<const N: usize> Serialize for Numbers<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let used = self.0.iter().rposition(|&value| value != 0).map_or(0, |last| last + 1);
        self.0[..used].serialize(serializer)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Numbers<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<const N: usize>;
        impl<'de, const N: usize> de::Visitor<'de> for Visitor<N> {
            type Value = Numbers<N>;
            fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str("an array of unsigned integers")
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Numbers<N>, A::Error> {
                let mut row = [0; N];
                for column in &mut row {
                    let Some(value) = items.next_element()? else { return Ok(Numbers(row)) };
                    *column = value;
                }
                while items.next_element::<IgnoredAny>()?.is_some() {}
                Ok(Numbers(row))
            }
        }
        deserializer.deserialize_seq(Visitor)
    }
}

/// Reads an array of limited length. Entries are far larger in memory than on disk, so allocation may fail.
pub fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    struct Visitor<T>(PhantomData<T>);
    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
        type Value = Vec<T>;
        fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
            out.write_str("an array")
        }
        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
            let declared = items.size_hint().unwrap_or(0);
            if declared > MOST_ROWS {
                return Err(de::Error::custom(format!("an array claims {declared} entries")));
            }
            let mut rows = Vec::new();
            while let Some(row) = items.next_element()? {
                if rows.len() == rows.capacity() {
                    let more = rows.len().max(1024).min(declared.saturating_sub(rows.len())).max(1);
                    rows.try_reserve_exact(more)
                        .map_err(|_| de::Error::custom("it does not fit in memory"))?;
                }
                rows.push(row);
            }
            Ok(rows)
        }
    }
    from.deserialize_seq(Visitor(PhantomData))
}

pub fn index<E: de::Error>(value: u64) -> Result<u32, E> {
    value.try_into().map_err(|_| E::custom(format!("the index {value} is out of range")))
}

/// Each field of a [`Nesting`] takes two of the lowest six bits, and two of the next six for its [`Relation`]. The
/// latter are zero for the same context under another tag, the only case in the earliest files.
fn level_bits(level: Level) -> u64 {
    match level {
        Level::Outermost => 0,
        Level::Recursive => 1,
        Level::InOtherPartition(kin) => {
            2 | u64::from(!kin.shares_context()) << 6 | u64::from(kin.shares_tag()) << 7
        }
        Level::Uncounted => 3,
    }
}

fn level_of(bits: u64) -> Level {
    let kin = Relation::new(bits >> 6 & 1 == 0, bits >> 7 & 1 == 1);
    [Level::Outermost, Level::Recursive, Level::InOtherPartition(kin), Level::Uncounted]
        [bits as usize & 3]
}

const RECORD_LENGTH: usize = 3 + Kinds::PATHS.columns();
const LINE_LENGTH: usize = 2 + Kinds::LINES.columns();

/// A row of `keys`, and then the values that are kept for this kind of row.
#[inline(always)]
pub fn to_row<const N: usize>(keys: &[u64], values: &Values, kind: Kinds) -> Numbers<N> {
    let (mut row, mut at) = ([0; N], keys.len());
    row[..at].copy_from_slice(keys);
    // A plain loop, which the compiler unrolls.
    for (column, &value) in STORED.iter().zip(&values.0) {
        if column.kept.has(kind) {
            row[at] = value;
            at += 1;
        }
    }
    Numbers(row)
}

pub fn from_row(values: &[u64], kind: Kinds) -> Values {
    Values::of(Measure::kept_for(kind).zip(values.iter().copied()))
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Nesting { function, edge, instance } = self.nesting;
        let levels = level_bits(function) | level_bits(edge) << 2 | level_bits(instance) << 4;
        let keys = [self.link.wrapping_add(1).into(), self.function.into(), levels];
        to_row::<RECORD_LENGTH>(&keys, &self.values.dense(), Kinds::PATHS).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Numbers([link, function, levels, values @ ..]) =
            Numbers::<RECORD_LENGTH>::deserialize(deserializer)?;
        let level = |shift: u64| level_of(levels >> shift);
        Ok(Self {
            link: index::<D::Error>(link)?.wrapping_sub(1),
            function: index(function)?,
            logical: NONE,
            nesting: Nesting { function: level(0), edge: level(2), instance: level(4) },
            values: from_row(&values, Kinds::PATHS).into(),
        })
    }
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let keys = [self.function.into(), self.number.into()];
        to_row::<LINE_LENGTH>(&keys, &self.values, Kinds::LINES).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Line {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Numbers([function, number, values @ ..]) =
            Numbers::<LINE_LENGTH>::deserialize(deserializer)?;
        let values = from_row(&values, Kinds::LINES);
        Ok(Self { function: index(function)?, number: index(number)?, values })
    }
}

impl Serialize for SessionId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SessionId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let id = u128::from_str_radix(<&str>::deserialize(deserializer)?, 16);
        id.map(Self).map_err(|_| de::Error::custom("a session id is not hexadecimal"))
    }
}

/// Looks up an index that a file gave. `what` names the kind of entry in the error.
pub fn entry<'a, T>(table: &'a [T], index: impl Into<u64>, what: &str) -> Result<&'a T, Error> {
    let index = index.into();
    let missing = || format!("it refers to {what} {index}, which it does not have");
    let found = usize::try_from(index).ok().and_then(|index| table.get(index));
    found.ok_or_else(|| Error::damaged(missing()))
}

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
        Ok(Self { among, elapsed, began_ns, profile: profile.into() })
    }
}
