//! Where a work was at each time, in bounded space.

use super::branches::BranchId;
use crate::profile::histogram::LEAST_LONG_NS;

const MOST_PIECES: usize = 256;

/// So much `time`, spread evenly over a stretch.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    pub branch: BranchId,
    pub is_awaiting: bool,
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

    fn key(&self) -> (BranchId, bool) {
        (self.branch, self.is_awaiting)
    }

    fn join(&mut self, other: &Self) {
        (self.from, self.until) = (self.from.min(other.from), self.until.max(other.until));
        self.time += other.time;
    }
}

#[derive(Default)]
pub struct Trail {
    pub pieces: Vec<Piece>,
    /// How many were left the last time that they were joined.
    least: usize,
}

impl Trail {
    #[inline]
    pub fn add(&mut self, piece: Piece) {
        let adjoins = |it: &&mut Piece| {
            it.key() == piece.key()
                && it.until.abs_diff(piece.from).min(it.from.abs_diff(piece.until)) < LEAST_LONG_NS
        };
        match self.pieces.last_mut().filter(adjoins) {
            Some(last) => last.join(&piece),
            None => self.pieces.push(piece),
        }
        if self.pieces.len() > MOST_PIECES + 2 * self.least {
            self.join_older();
        }
    }

    /// A wait is for the end of the work, so the latest pieces keep their times.
    #[cold]
    fn join_older(&mut self) {
        let latest = self.pieces.split_off(self.pieces.len() - MOST_PIECES / 2);
        self.pieces.sort_unstable_by_key(Piece::key);
        self.pieces
            .dedup_by(|next, kept| (next.key() == kept.key()).then(|| kept.join(next)).is_some());
        self.least = self.pieces.len();
        self.pieces.extend(latest);
    }
}
