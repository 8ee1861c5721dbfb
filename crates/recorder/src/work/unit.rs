//! One task, job, thread or greenlet.

use std::sync::Weak;

use yrs_model::Spent;

use super::branches::{BranchId, BranchRef, Waiting};
use super::covered::{Covered, Stretch};
use super::family::{Child, Ended, Family, Spawn};
use super::outlet::{Books, Outlet, book_alone};
use super::trail::Piece;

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
            woke: now,
            was_thrown: false,
            trail: Default::default(),
            may_stand_alone: !is_tagged,
        };
        let outlet = Outlet { as_child: family.map(|family| (child, family)), ..Outlet::default() };
        Self { outlet, ..Self::new(is_task, now) }
    }

    pub fn has_children(&self) -> bool {
        self.family.is_some()
    }

    /// Whether the event loop that it runs is a wait for the tasks that it starts.
    pub fn waits_for_loop(&self) -> bool {
        self.outlet.is_timed()
    }

    #[inline]
    pub fn wake(&mut self, is_thrown: bool, now: u64) {
        if let Some((child, _)) =
            self.outlet.as_child.as_mut().filter(|it| is_thrown || !it.0.was_thrown)
        {
            (child.woke, child.was_thrown) = (now, is_thrown);
        }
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
        (branch, spent): (BranchRef, Spent),
        mut waiting: Waiting,
        (from, now): (u64, u64),
    ) {
        let Self { is_task, covered, family, outlet } = self;
        if branch.is_in_loop && !*is_task {
            match family {
                _ if !outlet.is_timed() => return covered.fill(from, now, |_| {}),
                // All of the loop is one wait.
                Some(_) if branch.is_inside_loop => return,
                _ => waiting = Waiting::Surely,
            }
        }
        covered.fill(from, now, |Stretch { from, until, time }| {
            let piece = Piece { branch: branch.id, spent, from, until, time };
            match family {
                Some(family) if waiting != Waiting::Never => family.add_wait(piece, waiting),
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
            let piece = Piece { branch: branch.id, spent: Spent::OnStack, from, until, time };
            family.add_wait(piece, Waiting::Surely);
        });
    }

    fn resolve(&mut self, books: &mut impl Books) {
        let Some(family) = &mut self.family else { return };
        let is_over = family.has_all_ended();
        for mut child in family.resolve(|piece| self.outlet.keep(books, piece)) {
            (!books.are_a_blocks()).then(|| book_alone(books, &mut child));
        }
        self.family.take_if(|_| is_over);
    }

    /// Its time must be covered up to now, here and below.
    pub fn cross_capture(&mut self, books: &mut impl Books, is_entering: bool) {
        self.resolve(books);
        let captures = &mut self.outlet.captures;
        *captures = captures.saturating_add_signed(if is_entering { 1 } else { -1 });
    }

    pub fn enter_block(&mut self, books: &mut impl Books, now: u64) {
        self.resolve(books);
        self.outlet.blocks.push(now);
    }

    /// `books` are those inside the block. Gives when it was entered, if somebody needs that time.
    pub fn leave_block(&mut self, books: &mut impl Books) -> Option<u64> {
        self.resolve(books);
        self.outlet.blocks.pop().filter(|_| self.outlet.is_timed())
    }

    /// Accounts for a block that it has left, in the books outside that.
    pub fn spend_in_block(
        &mut self,
        books: &mut impl Books,
        branch: BranchId,
        from: u64,
        until: u64,
    ) {
        let piece = Piece { branch, spent: Spent::InTag, from, until, time: until - from };
        self.outlet.keep(books, piece);
    }

    /// Books what it has so far. A tag's waits are left for its end, unless recording stops first.
    pub fn settle(&mut self, books: &mut impl Books, is_last: bool) {
        if is_last || !books.are_a_blocks() {
            self.resolve(books);
        }
        if let Some((child, _)) = self
            .outlet
            .as_child
            .as_mut()
            .filter(|(it, _)| it.may_stand_alone && !books.are_a_blocks())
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
