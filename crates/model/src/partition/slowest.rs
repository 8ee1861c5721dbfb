//! The profiles of the slowest blocks of a tag.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slow {
    /// How many blocks the recording was to keep. Only blocks with equal limits displace each other, so that the
    /// order of merging does not matter.
    pub among: u32,
    pub elapsed: u64,
    /// Nanoseconds since the Unix epoch.
    pub began_ns: u64,
    /// The block's own profile, kept encoded because that is small and it is seldom opened.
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
