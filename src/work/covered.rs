//! The stretches of a work's time that have been given to a branch. A call gets what its callees left.

/// In order, and apart. The first reaches back to the beginning of time.
pub struct Covered(Vec<(u64, u64)>);

impl Covered {
    pub fn up_to(moment: u64) -> Self {
        Self(vec![(0, moment)])
    }

    pub fn stretches(&self) -> usize {
        self.0.len()
    }

    pub fn is_whole(&self, now: u64) -> bool {
        self.0.first().is_some_and(|&(_, until)| until >= now)
    }

    pub fn cover_all(&mut self, now: u64) {
        self.0.clear();
        self.0.push((0, now));
    }

    /// Covers the time from a moment up to now, and gives the gaps that it had, the latest first.
    #[inline]
    pub fn fill(&mut self, from: u64, now: u64, mut gap: impl FnMut(u64, u64)) {
        let mut reached = now;
        while let Some((start, end)) = self.0.pop_if(|(_, end)| *end >= from) {
            (end < reached).then(|| gap(end, reached));
            reached = reached.min(start);
        }
        (from < reached).then(|| gap(from, reached));
        self.0.push((from.min(reached), now));
    }
}
