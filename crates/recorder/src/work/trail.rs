//! Where a work was at each time, in bounded space.

use smallvec::SmallVec;
use yrs_model::{LEAST_LONG_NS, Spent};

use super::branches::BranchId;

const MOST_PIECES: usize = 256;
/// So little time may be put anywhere in a longer stretch.
pub const MOST_SPREAD_NS: u64 = 250_000;

/// So much `time`, spread evenly over a stretch.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub branch: BranchId,
    pub spent: Spent,
    pub from: u64,
    pub until: u64,
    pub time: u64,
}

impl Piece {
    pub fn within(self, from: u64, until: u64) -> Option<Self> {
        let (from, until) = (from.max(self.from), until.min(self.until));
        let length = u128::from(until.checked_sub(from).filter(|&it| it > 0)?);
        let time = (u128::from(self.time) * length / u128::from(self.until - self.from)) as u64;
        Some(Self { from, until, time, ..self })
    }

    pub(super) fn key(&self) -> (BranchId, Spent) {
        (self.branch, self.spent)
    }

    pub(super) fn join(&mut self, other: &Self) {
        (self.from, self.until) = (self.from.min(other.from), self.until.max(other.until));
        self.time += other.time;
    }
}

#[derive(Default)]
pub struct Trail {
    pub pieces: SmallVec<[Piece; 2]>,
    /// How many were left the last time that they were joined.
    least: usize,
}

impl Trail {
    #[inline]
    pub fn add(&mut self, piece: Piece) {
        let may_join = |it: &&mut Piece| {
            let gap = piece.from.saturating_sub(it.until).max(it.from.saturating_sub(piece.until));
            let is_dense =
                |it: &Piece| (it.until - it.from).saturating_sub(it.time) < MOST_SPREAD_NS;
            it.key() == piece.key()
                && (gap < LEAST_LONG_NS && is_dense(it) && is_dense(&piece)
                    || it.time + piece.time < MOST_SPREAD_NS)
        };
        match self.pieces.iter_mut().rev().take(4).find(may_join) {
            Some(recent) => recent.join(&piece),
            None => self.push(piece),
        }
    }

    #[inline(never)]
    fn push(&mut self, piece: Piece) {
        self.pieces.push(piece);
        if self.pieces.len() > MOST_PIECES + 2 * self.least {
            self.join_older();
        }
    }

    /// A wait is for the end of the work, so the latest pieces keep their times.
    #[cold]
    fn join_older(&mut self) {
        let latest: Vec<_> = self.pieces.drain(self.pieces.len() - MOST_PIECES / 2..).collect();
        self.pieces.sort_unstable_by_key(Piece::key);
        self.pieces
            .dedup_by(|next, kept| (next.key() == kept.key()).then(|| kept.join(next)).is_some());
        self.least = self.pieces.len();
        self.pieces.extend(latest);
    }
}
