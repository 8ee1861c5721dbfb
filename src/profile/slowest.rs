//! The profiles of the slowest blocks of a tag.

use std::sync::Arc;

use indexmap::IndexMap;

use super::{Profile, Tag};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slow {
    /// How many were to be kept. Only those that agree on it displace each other, so that the order
    /// of merging does not matter.
    pub among: u32,
    pub elapsed: u64,
    /// Nanoseconds since the Unix epoch.
    pub began_ns: u64,
    /// A file of its own, which is small and is seldom opened.
    pub profile: Arc<[u8]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slowest(Vec<Slow>);

impl Slowest {
    pub fn iter(&self) -> impl Iterator<Item = &Slow> {
        self.0.iter()
    }

    pub fn add(&mut self, more: impl IntoIterator<Item = Slow>) {
        self.0.extend(more);
        self.0.sort_unstable_by(|a, b| b.cmp(a));
        let (mut among, mut rank) = (0, 0);
        self.0.retain(|it| {
            rank = if std::mem::replace(&mut among, it.among) == it.among { rank + 1 } else { 1 };
            rank <= among
        });
    }

    pub fn heap_bytes(&self) -> usize {
        self.iter().map(|it| size_of::<Slow>() + it.profile.len()).sum()
    }
}

impl Profile {
    /// Those of all tags, slowest first.
    pub fn slowest(&self) -> Vec<(&Tag, Slow)> {
        let mut by_tag: IndexMap<&Tag, Slowest> = IndexMap::new();
        for (key, strand) in &self.strands {
            if let Some(tag) = &key.tag {
                by_tag.entry(tag).or_default().add(strand.slowest.iter().cloned());
            }
        }
        let each = |(tag, slowest): (_, Slowest)| slowest.0.into_iter().map(move |it| (tag, it));
        let mut all: Vec<_> = by_tag.into_iter().flat_map(each).collect();
        all.sort_by_key(|(_, it)| std::cmp::Reverse((it.elapsed, it.began_ns)));
        all
    }
}
