//! Where a work's pieces go.
//!
//! A tag's latency must add up to its blocks' elapsed time. So only the work that entered a block books
//! to it. All other work under the tag counts only as far as that one has waited for it.

use std::sync::Weak;

use rustc_hash::FxHashMap;

use super::branches::Branches;
use super::family::{Child, Ended};
use super::trail::Piece;

/// Where latency goes once it is known to be on a critical path.
pub trait Books {
    fn add(&mut self, piece: Piece);
    fn add_for_captures_only(&mut self, piece: Piece);
    /// Whether they are those of a tag's block or a request.
    fn are_a_blocks(&self) -> bool;
    fn branches(&self) -> &Branches;
}

/// As a graph of its own, so that it adds nothing to its starter's.
pub fn book_alone(books: &mut impl Books, child: &mut Child) {
    let mut moved = FxHashMap::default();
    for piece in child.trail.pieces.drain(..).filter(|_| child.may_stand_alone) {
        let branch = books.branches().cut_at(piece.branch, child.root, &mut moved);
        books.add(Piece { branch, ..piece });
    }
}

#[derive(Default)]
pub struct Outlet {
    /// When it entered each block that it is in.
    pub blocks: Vec<u64>,
    /// How many captures it has entered.
    pub captures: u32,
    pub is_shut: bool,
    /// Itself as a child, if its starter may wait for it.
    pub as_child: Option<(Child, Weak<Ended>)>,
}

impl Outlet {
    /// Whether somebody needs all of its time to be accounted for.
    pub fn is_timed(&self) -> bool {
        !self.blocks.is_empty() || self.as_child.is_some()
    }

    #[inline(always)]
    pub fn keep(&mut self, books: &mut impl Books, piece: Piece) {
        match &mut self.as_child {
            _ if self.is_shut || piece.time == 0 => return,
            _ if !self.blocks.is_empty() => return books.add(piece),
            Some((child, _)) => child.trail.add(piece),
            None if !books.are_a_blocks() => return books.add(piece),
            None => {}
        }
        if self.captures > 0 {
            books.add_for_captures_only(piece);
        }
    }
}
