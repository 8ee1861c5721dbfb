//! One task, job, thread or greenlet.

use std::sync::Weak;

use super::branches::{BranchId, BranchRef, Branches, Waiting};
use super::covered::{Covered, Stretch};
use super::family::{Child, Ended, Family, Spawn};
use super::trail::Piece;
use crate::profile::branch::Latency;

/// Where latency goes once it is known to be on a critical path.
pub trait Books {
    fn add(&mut self, branch: BranchId, latency: Latency);
    fn is_tagged(&self) -> bool;
    fn branches(&self) -> &Branches;
}

fn book(books: &mut impl Books, Piece { branch, is_awaiting, time, .. }: Piece) {
    let awaiting = if is_awaiting { time } else { 0 };
    (time > 0).then(|| books.add(branch, Latency { on_stack: time - awaiting, awaiting }));
}

/// As a graph of its own, so that it adds nothing to its starter's.
fn book_alone(books: &mut impl Books, child: &mut Child) {
    for piece in child.trail.pieces.drain(..).filter(|_| child.may_stand_alone) {
        let branch = books.branches().cut_at(piece.branch, child.root);
        book(books, Piece { branch, ..piece });
    }
}

/// Where the pieces go.
#[derive(Default)]
struct Outlet {
    /// Itself as a child, if its starter may wait for it.
    as_child: Option<(Child, Weak<Ended>)>,
    /// How many tags and captures it has entered. Their time is their own, and is booked at once.
    blocks: u32,
    is_shut: bool,
}

impl Outlet {
    #[inline]
    fn keep(&mut self, books: &mut impl Books, piece: Piece) {
        match &mut self.as_child {
            _ if self.is_shut || piece.time == 0 => {}
            Some((child, _)) if self.blocks == 0 => child.trail.add(piece),
            _ => book(books, piece),
        }
    }
}

pub struct Work {
    pub is_task: bool,
    covered: Covered,
    family: Option<Family>,
    outlet: Outlet,
}

impl Work {
    pub fn new(is_task: bool, now: u64) -> Self {
        Self { is_task, covered: Covered::up_to(now), family: None, outlet: Outlet::default() }
    }

    pub fn started_by(spawn: Spawn, root: BranchId, is_task: bool, now: u64) -> Self {
        let Spawn { kind, is_tagged, family, .. } = spawn;
        let child = Child {
            root,
            kind,
            began: now,
            ended: now,
            trail: Default::default(),
            may_stand_alone: !is_tagged,
        };
        let outlet = Outlet { as_child: family.map(|family| (child, family)), ..Outlet::default() };
        Self { outlet, ..Self::new(is_task, now) }
    }

    pub fn has_children(&self) -> bool {
        self.family.is_some()
    }

    /// Whether the open calls should be given their time so far, to bound its memory.
    pub fn needs_cut(&self) -> bool {
        self.covered.stretches() > 64
    }

    pub fn covered(&mut self) -> &mut Covered {
        &mut self.covered
    }

    pub fn start_child(&mut self, books: &mut impl Books) -> Weak<Ended> {
        if self.family.as_ref().is_some_and(Family::is_full) {
            self.resolve(books);
        }
        self.family.get_or_insert_default().for_child()
    }

    /// Gives a branch whatever of the time from a moment up to now has gone to no other.
    #[inline]
    pub fn spend(
        &mut self,
        books: &mut impl Books,
        (branch, is_awaiting): (BranchRef, bool),
        waiting: Waiting,
        (from, now): (u64, u64),
    ) {
        let Self { is_task, covered, family, outlet } = self;
        covered.fill(from, now, |Stretch { from, until, time }| {
            let piece = Piece { branch: branch.id, is_awaiting, from, until, time };
            match family {
                _ if branch.is_in_loop && !*is_task => {}
                Some(family) if waiting != Waiting::Never => family.waits.push((piece, waiting)),
                _ => outlet.keep(books, piece),
            }
        });
        if waiting != Waiting::Never
            && family.as_ref().is_some_and(|it| it.has_all_ended() || it.is_full())
        {
            self.resolve(books);
        }
    }

    /// It has run a child's step itself.
    pub fn defer(&mut self, branch: BranchRef, from: u64, now: u64) {
        let Some(family) = &mut self.family else { return };
        self.covered.fill(from, now, |Stretch { from, until, time }| {
            let piece = Piece { branch: branch.id, is_awaiting: false, from, until, time };
            family.waits.push((piece, Waiting::Surely));
        });
    }

    fn resolve(&mut self, books: &mut impl Books) {
        let Some(family) = &mut self.family else { return };
        let is_over = family.has_all_ended();
        for mut child in family.resolve(|piece| self.outlet.keep(books, piece)) {
            (!books.is_tagged()).then(|| book_alone(books, &mut child));
        }
        self.family.take_if(|_| is_over);
    }

    /// Its time must be covered up to now, here and below.
    pub fn cross_block(&mut self, books: &mut impl Books, is_entering: bool) {
        self.resolve(books);
        self.outlet.blocks =
            self.outlet.blocks.saturating_add_signed(if is_entering { 1 } else { -1 });
    }

    /// Books what it has so far. A tag's waits are left for its end, unless recording stops first.
    pub fn settle(&mut self, books: &mut impl Books, is_last: bool) {
        if is_last || !books.is_tagged() {
            self.resolve(books);
        }
        if let Some((child, _)) =
            self.outlet.as_child.as_mut().filter(|(it, _)| it.may_stand_alone && !books.is_tagged())
        {
            book_alone(books, child);
        }
    }

    /// Nothing that it does from now on counts.
    pub fn end(&mut self, books: &mut impl Books, now: u64) {
        self.resolve(books);
        self.outlet.is_shut = true;
        let Some((mut child, family)) = self.outlet.as_child.take() else { return };
        child.ended = now.max(child.began + 1);
        match family.upgrade() {
            Some(ended) => ended.lock().push(child),
            None => book_alone(books, &mut child),
        }
    }
}
