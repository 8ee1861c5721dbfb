//! The accounts, and the rule that work which leaves a recorder reaches all whose it is.

use std::sync::Arc;

use yrs_model::error::Result;
use yrs_model::text::Text;
use yrs_model::{ContextId, Gaps, Lack, Session, Strand};
use yrs_system::clock::Stamp;

use super::account::{Account, PROGRAM, Terms, UserId};
use super::archive::Size;
use super::catalog::{Catalog, OwnedStrand};
use super::contenders::Contenders;
use super::shares::Shares;
use super::unassembled::Unassembled;
use crate::work::Branches;
use crate::{Capture, Detail, LeaseId, Part, Reader, Recorder, Shared, StrandId, Wanted};

/// Its lock is held throughout a reading, so that no work is seen both in a recorder and here, or
/// in neither.
pub struct Ledger {
    catalog: Arc<Catalog>,
    shares: Arc<Shares>,
    /// What describes accounts that are opened from now on.
    session: Arc<Session>,
    /// The same, less whatever has been turned off while it ran.
    capture_session: Arc<Session>,
    /// The whole command line, which only the users that ask for it get.
    argv: Vec<Text>,
    accounts: Vec<Account>,
    shared: Shared,
    most_paths: usize,
    pub contenders: Contenders,
}

impl Ledger {
    pub fn new(session: Session, catalog: Arc<Catalog>, shares: Arc<Shares>) -> Self {
        let known = catalog.clone();
        let branches = Branches::new(move |id| known.functions.get(id).role());
        let mut ledger = Self {
            catalog,
            shares,
            capture_session: Arc::default(),
            session: Arc::default(),
            argv: Vec::new(),
            accounts: Vec::new(),
            shared: Shared::new(branches),
            most_paths: 0,
            contenders: Contenders::default(),
        };
        ledger.set_session(session);
        ledger
    }

    pub fn shared(&self) -> &Shared {
        &self.shared
    }

    pub fn set_most_paths(&mut self, paths: usize) {
        self.shared.budgets.change_limit(std::mem::replace(&mut self.most_paths, paths), paths);
    }

    pub fn set_session(&mut self, mut session: Session) {
        self.argv = session.argv.clone();
        session.drop_unasked_arguments();
        self.session = Arc::new(session);
        self.capture_session = self.session.clone();
    }

    /// From now on nobody gets these measures.
    pub fn lose(&mut self, lack: &Lack) {
        let accounts = self.accounts.iter_mut().filter(|it| it.lease.is_some());
        let shared = [&mut self.session, &mut self.capture_session];
        for session in accounts.map(|it| &mut it.session).chain(shared) {
            *session = session.lacking(lack).into();
        }
    }

    /// Light mode has switched everything on again. The work so far stays partial.
    pub fn note_that_all_is_on(&mut self) -> Result<()> {
        for account in self.accounts.iter_mut().filter(|it| it.lease.is_some()) {
            account.session = self.catalog.with_switched_off(&account.session);
        }
        let no_work = self.for_capture(Vec::new());
        *self.catalog.switched_off.lock() = Default::default();
        self.shares.add_to_all(no_work)
    }

    pub fn note_that_causes_are_off(&mut self) {
        self.capture_session = self.capture_session.lacking(&Lack::by_choice()).into();
    }

    /// The user's, or with `None` the one that a new account would get.
    pub fn session(&self, user: Option<UserId>) -> Option<&Session> {
        user.map_or(Some(&self.session), |user| Some(&self.account(user)?.session))
    }

    fn account(&self, user: UserId) -> Option<&Account> {
        self.accounts.iter().find(|account| account.user == user)
    }

    fn account_mut(&mut self, user: UserId) -> Option<&mut Account> {
        self.accounts.iter_mut().find(|account| account.user == user)
    }

    pub fn users(&self) -> impl Iterator<Item = UserId> {
        self.accounts.iter().map(|account| account.user)
    }

    /// The lease under which the recorders hold work of the user's, if they do.
    pub fn lease_of(&self, user: UserId) -> Option<LeaseId> {
        self.account(user)?.lease
    }

    /// Opens the user's account, or continues it. Any earlier lease must have been retired.
    pub fn open(&mut self, terms: Terms) {
        terms.timeline.inspect(|&least| self.shared.timelines.open(terms.user, terms.lease, least));
        self.contenders = Contenders::default();
        if self.account(terms.user).is_none() {
            self.accounts.push(Account::new(terms.user, self.session.clone()));
        }
        if let Some(account) = self.accounts.iter_mut().find(|it| it.user == terms.user) {
            if terms.keeps_arguments {
                let session = Arc::make_mut(&mut account.session);
                (session.argv, session.keeps_arguments) = (self.argv.clone(), Some(true));
            }
            (account.lease, account.archive.limits) = (Some(terms.lease), terms.limits);
            account.minds_its_tags |= terms.minds_its_tags;
            if !terms.wants_causes {
                account.session = account.session.lacking(&Lack::by_choice()).into();
            }
        }
    }

    pub fn trust_with_tags(&mut self, user: UserId) {
        self.account_mut(user).into_iter().for_each(|account| account.minds_its_tags = true);
    }

    /// Call once [`Self::flush`] has had every recorder. What they book to the lease after that, as
    /// calls that are still open do, is no longer the user's.
    pub fn retire(&mut self, user: UserId) {
        if let Some(account) = self.accounts.iter_mut().find(|account| account.user == user) {
            account.lease = None;
            account.session = self.catalog.with_switched_off(&account.session);
        }
    }

    /// Throws an account away. Gives the finished contexts that nobody has any more.
    pub fn close(&mut self, user: UserId) -> Vec<ContextId> {
        self.shared.timelines.close(user);
        let closed: Vec<_> = self.accounts.extract_if(.., |it| it.user == user).collect();
        self.forget(closed.iter().flat_map(|account| account.archive.finished()).collect())
    }

    /// Notes that a context will do no more work. Gives those that nobody has any more.
    pub fn finish(&mut self, context: ContextId) -> Result<Vec<ContextId>> {
        let mut let_go = vec![context];
        for Account { lease, archive, .. } in &mut self.accounts {
            if lease.is_some() || archive.knows(context) {
                let_go.extend(archive.finish(context)?);
            }
        }
        Ok(self.forget(let_go))
    }

    fn forget(&self, mut contexts: Vec<ContextId>) -> Vec<ContextId> {
        contexts.retain(|&id| !self.accounts.iter().any(|account| account.archive.knows(id)));
        contexts.iter().for_each(|id| drop(self.catalog.contexts.remove(id)));
        contexts
    }

    /// The user's wanted strands in a recorder.
    pub fn strands_of(&self, user: UserId, recorder: &Recorder, wanted: &Wanted) -> Vec<StrandId> {
        self.lease_of(user)
            .map_or_else(Vec::new, |lease| recorder.sums.strands_under(lease, wanted))
    }

    /// Copies some of the user's strands out of a recorder.
    fn copy(
        &self,
        user: UserId,
        (recorder, now): (&mut Recorder, Stamp),
        strands: &[StrandId],
        detail: Detail,
    ) -> Vec<OwnedStrand> {
        recorder.settle(Some(strands), now);
        let read = |&id: &StrandId| {
            let position = recorder.sums.owner(id).leases.position(self.lease_of(user)?)?;
            owned_in(detail, recorder, id, Reader::Lease(position))
        };
        strands.iter().filter_map(read).collect()
    }

    /// Reads the user's wanted work in a recorder.
    pub fn read_recorder(
        &mut self,
        user: UserId,
        (wanted, how): (&Wanted, Reading),
        (recorder, now): (&mut Recorder, Stamp),
    ) -> Result<Vec<OwnedStrand>> {
        if matches!(wanted, Wanted::All) {
            recorder.settle_works(how == Reading::Last, now.wall);
        }
        let strands = self.strands_of(user, recorder, wanted);
        Ok(match how {
            Reading::Copy => self.copy(user, (recorder, now), &strands, Detail::Paths),
            Reading::Totals => self.copy(user, (recorder, now), &strands, Detail::Functions),
            Reading::Last => {
                recorder.with_open_calls(|it| self.copy(user, (it, now), &strands, Detail::Paths))
            }
            _ => self.take(Some(user), (recorder, now), &strands)?,
        })
    }

    /// Moves a recorder's tagged work to the accounts, which bound it. A program that minds its own
    /// tags does that by taking them out.
    pub fn relieve(&mut self, (recorder, now): (&mut Recorder, Stamp)) -> Result<()> {
        if !self.accounts.iter().any(|it| it.minds_its_tags && it.lease.is_some()) {
            let mut strands = recorder.sums.strands(&Wanted::All);
            strands.retain(|&id| recorder.sums.owner(id).marks.tag.is_some());
            self.flush((recorder, now), &strands)?;
        }
        recorder.sums.note_relief();
        Ok(())
    }

    /// Moves strands out of a recorder, to each account and capture that they belong to.
    pub fn flush(&mut self, recorder: (&mut Recorder, Stamp), strands: &[StrandId]) -> Result<()> {
        self.take(None, recorder, strands).map(drop)
    }

    /// As [`Self::flush`], at the wish of a `user`, whose part is given back instead of stored.
    fn take(
        &mut self,
        user: Option<UserId>,
        (recorder, now): (&mut Recorder, Stamp),
        strands: &[StrandId],
    ) -> Result<Vec<OwnedStrand>> {
        recorder.settle(Some(strands), now);
        let mut taken = Vec::new();
        for &id in strands {
            let owner = recorder.sums.owner(id);
            // Asked before the tag is, since another thread may route the request at any moment.
            let has_its_tag = owner.marks.awaited_request().is_none();
            for capture in
                owner.marks.captures().filter(|it| it.is_open() && self.shares.has(it.id))
            {
                let work =
                    owned(recorder, id, Reader::Capture(capture.depth)).into_iter().collect();
                self.shares.add(capture.id, self.for_capture(work))?;
            }
            for at in 0..self.accounts.len() {
                let (allowance, account) = (self.allowance(at), &mut self.accounts[at]);
                let position = account.lease.and_then(|lease| owner.leases.position(lease));
                let Some(work) = position.and_then(|at| owned(recorder, id, Reader::Lease(at)))
                else {
                    continue;
                };
                match user == Some(account.user) && has_its_tag {
                    true => taken.push(work),
                    false => account.store(owner, work.strand, allowance)?,
                }
            }
        }
        recorder.empty(strands).map(|()| taken)
    }

    /// What the account at this position may hold in tags, if that is limited. A program that pops a
    /// tag for each request counts on that to free the memory, so others keep only so much more.
    fn allowance(&self, at: usize) -> Option<Size> {
        let Account { user, minds_its_tags, .. } = self.accounts[at];
        let programs =
            self.account(PROGRAM).filter(|_| user != PROGRAM).map(|it| it.archive.size());
        (!minds_its_tags).then(|| programs.unwrap_or_default().and_unasked())
    }

    /// The user's work: `from_recorders`, and the wanted work in the account.
    pub fn read(
        &mut self,
        user: UserId,
        wanted: &Wanted,
        how: Reading,
        from_recorders: Vec<OwnedStrand>,
    ) -> Result<Unassembled> {
        let takes = matches!(how, Reading::Take | Reading::TakeAll);
        let timelines =
            matches!(wanted, Wanted::All).then(|| self.shared.timelines.read(user, takes));
        if takes {
            self.contenders = Contenders::default();
        }
        let catalog = self.catalog.clone();
        let Some(account) = self.account_mut(user) else { return Ok(Unassembled::default()) };
        let mut work = match how {
            Reading::Copy | Reading::Totals | Reading::Last => account.copy(wanted),
            Reading::Take | Reading::TakeAll => account.take(wanted),
        }?;
        if how == Reading::TakeAll && matches!(wanted, Wanted::All) {
            work.extend(account.take_unrouted());
        }
        if work.is_empty() {
            work = from_recorders
        } else {
            work.extend(from_recorders)
        }
        work.extend(timelines.into_iter().flatten().map(|((context, tag), timeline)| {
            OwnedStrand { context, tag, strand: Strand { timeline, ..Strand::default() } }
        }));
        let session = match account.lease {
            Some(_) => catalog.with_switched_off(&account.session),
            None => account.session.clone(),
        };
        if takes && matches!(wanted, Wanted::All) && !account.session.partial.is_empty() {
            Arc::make_mut(&mut account.session).partial = Default::default();
        }
        let has_folded_tags = account.has_folded_tags;
        account.has_folded_tags &= !(takes && matches!(wanted, Wanted::All));
        let mut read = Unassembled::new(&catalog, session, work);
        if has_folded_tags {
            read.gaps
                .note("there were too many different tags, so later ones are summed as <other>");
        }
        Ok(read)
    }

    /// Adds what a capture that has just closed has in a recorder to its `share`. The work then stays
    /// in the recorder, as if there had been no capture.
    pub fn close_capture(
        &mut self,
        capture: &Capture,
        (recorder, now): (&mut Recorder, Stamp),
        share: Option<&mut Vec<OwnedStrand>>,
    ) -> Result<()> {
        let strands = recorder.sums.strands(&Wanted::Only(Part::Capture(capture.id)));
        recorder.settle(Some(&strands), now);
        if let Some(share) = share {
            let reader = Reader::Capture(capture.depth);
            share.extend(strands.iter().filter_map(|&id| owned(recorder, id, reader)));
        }
        recorder.absorb(&strands)?;
        if recorder.sums.has_absorbed_too_much() {
            let strands = recorder.sums.strands(&Wanted::Absorbed);
            self.flush((recorder, now), &strands)?;
        }
        self.accounts.iter_mut().try_for_each(Account::route)
    }

    /// Call once [`Self::close_capture`] has had each of the capture's recorders.
    pub fn complete_share(&self, capture: &Capture, work: Vec<OwnedStrand>, gaps: Gaps) {
        let mut work = self.for_capture(work);
        work.gaps = gaps;
        self.shares.add_last(capture.id, work);
    }

    fn for_capture(&self, work: Vec<OwnedStrand>) -> Unassembled {
        Unassembled::new(&self.catalog, self.catalog.with_switched_off(&self.capture_session), work)
    }

    pub fn heap_bytes(&self) -> usize {
        self.accounts.iter().map(|account| account.archive.heap_bytes()).sum::<usize>()
            + self.shared.branches.heap_bytes()
            + self.shared.timelines.heap_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Copy,
    /// A copy that need not have paths or edges.
    Totals,
    /// A copy for a process that is about to end, in which the open calls are counted as such.
    Last,
    /// What is read is removed.
    Take,
    /// So is the work of requests that still have no route.
    TakeAll,
}

fn owned(recorder: &Recorder, strand: StrandId, reader: Reader) -> Option<OwnedStrand> {
    owned_in(Detail::Paths, recorder, strand, reader)
}

fn owned_in(
    detail: Detail,
    recorder: &Recorder,
    strand: StrandId,
    reader: Reader,
) -> Option<OwnedStrand> {
    let owner = recorder.sums.owner(strand);
    let (context, tag) = (owner.context, owner.marks.effective_tag().cloned());
    Some(OwnedStrand { context, tag, strand: recorder.sums.read(strand, reader, detail)? })
}
