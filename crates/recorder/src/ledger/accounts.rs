//! The ledger, which passes the work that leaves a recorder to every account and capture that owns it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use yrs_model::{ContextId, Gaps, MissingMeasures, Partition, Result, Session, Tag, Text};
use yrs_system::clock::Stamp;

use super::account::{Account, AccountOptions, PROGRAM, SubscriberId};
use super::archive::Size;
use super::catalog::{Catalog, OwnedPartition};
use super::{OpenCaptures, Unassembled, UnrecordedBlocks};
use crate::labels::CUT;
use crate::work::LogicalPaths;
use crate::{
    Capture, Detail, PartitionGroup, PartitionId, Reader, Recorder, Shared, SubscriptionId, Sums,
    Wanted,
};

/// The ledger's lock is held throughout a reading, so that all work is seen exactly once: either in a
/// recorder or here.
pub struct Ledger {
    catalog: Arc<Catalog>,
    shares: Arc<OpenCaptures>,
    /// The session for accounts that are opened from now on.
    session: Arc<Session>,
    /// The session for captures: `session` without whatever has been turned off while it ran.
    capture_session: Arc<Session>,
    /// The whole command line. Only the subscribers that ask for it get it.
    argv: Vec<Text>,
    accounts: Vec<Account>,
    shared: Shared,
    most_paths: usize,
    pub contenders: SlowestBlocks,
    pub unrecorded: Arc<UnrecordedBlocks>,
}

impl Ledger {
    pub fn new(session: Session, catalog: Arc<Catalog>, shares: Arc<OpenCaptures>) -> Self {
        let known = catalog.clone();
        let logical_paths = LogicalPaths::new(move |id| known.functions.get(id));
        let mut ledger = Self {
            catalog,
            shares,
            capture_session: Arc::default(),
            session: Arc::default(),
            argv: Vec::new(),
            accounts: Vec::new(),
            shared: Shared::new(logical_paths),
            most_paths: 0,
            contenders: SlowestBlocks::default(),
            unrecorded: Arc::default(),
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

    /// Gives every live session another command line.
    pub fn rename(&mut self, argv: &[Text]) {
        self.argv = argv.into();
        self.change_live_sessions(|session| {
            let mut renamed = Session { argv: argv.into(), ..session.clone() };
            renamed.drop_unasked_arguments();
            renamed
        });
    }

    /// Notes in every live session that these measures are missing from now on.
    pub fn lose(&mut self, lack: &MissingMeasures) {
        self.change_live_sessions(|session| session.lacking(lack));
    }

    fn change_live_sessions(&mut self, change: impl Fn(&Session) -> Session) {
        let accounts = self.accounts.iter_mut().filter(|it| it.subscription.is_some());
        let shared = [&mut self.session, &mut self.capture_session];
        for session in accounts.map(|it| &mut it.session).chain(shared) {
            *session = change(session).into();
        }
    }

    /// Light mode has switched everything on again. The work so far stays partial.
    pub fn note_that_all_is_on(&mut self) -> Result<()> {
        for account in self.accounts.iter_mut().filter(|it| it.subscription.is_some()) {
            account.session = self.catalog.with_switched_off(&account.session);
        }
        let no_work = self.for_capture(Vec::new());
        *self.catalog.switched_off.lock() = Default::default();
        self.shares.add_to_all(no_work)
    }

    /// Notes that captures lack these measures, since no subscriber wants them.
    pub fn leave_out_of_captures(&mut self, lack: &MissingMeasures) {
        self.capture_session = self.capture_session.lacking(lack).into();
    }

    /// The subscriber's session, or with `None` the session that a new account would get.
    pub fn session(&self, subscriber: Option<SubscriberId>) -> Option<&Session> {
        let Some(subscriber) = subscriber else { return Some(&self.session) };
        Some(&self.account(subscriber)?.session)
    }

    fn account(&self, subscriber: SubscriberId) -> Option<&Account> {
        self.accounts.iter().find(|account| account.subscriber == subscriber)
    }

    pub fn subscribers(&self) -> impl Iterator<Item = SubscriberId> {
        self.accounts.iter().map(|account| account.subscriber)
    }

    /// The subscription under which the recorders hold work for the subscriber, if they hold any.
    pub fn subscription_of(&self, subscriber: SubscriberId) -> Option<SubscriptionId> {
        self.account(subscriber)?.subscription
    }

    /// Opens or reopens the subscriber's account. Any earlier subscription must have been retired.
    pub fn open(&mut self, options: AccountOptions) {
        let AccountOptions { subscriber, subscription, .. } = options;
        if let Some(least) = options.timeline {
            self.shared.timelines.open(subscriber, subscription, least);
        }
        self.contenders = SlowestBlocks::default();
        if self.account(subscriber).is_none() {
            self.accounts.push(Account::new(subscriber, self.session.clone()));
        }
        let Some(account) = account_mut(&mut self.accounts, subscriber) else { return };
        if options.keeps_arguments {
            let session = Arc::make_mut(&mut account.session);
            (session.argv, session.keeps_arguments) = (self.argv.clone(), Some(true));
        }
        (account.subscription, account.archive.limits) = (Some(subscription), options.limits);
        account.takes_own_tags |= options.takes_own_tags;
        account.has_budget = options.has_budget;
        if options.has_budget {
            Arc::make_mut(&mut account.session).is_sampled = true;
        }
        if !options.wants_operations {
            account.session = account.session.lacking(&MissingMeasures::of_operations()).into();
        }
        if !options.wants_causes {
            account.session = account.session.lacking(&MissingMeasures::by_choice()).into();
        }
    }

    /// Gives the blocks that have only been timed to each account that has a budget. Call before those change.
    pub fn share_out_unrecorded(&mut self) -> Result<()> {
        for OwnedPartition { context, tag, partition } in self.unrecorded.take() {
            for at in 0..self.accounts.len() {
                let (allowance, account) = (self.allowance(at), &mut self.accounts[at]);
                if account.has_budget && account.subscription.is_some() {
                    let (tag, partition) = (tag.clone(), partition.clone());
                    account.archive(OwnedPartition { context, tag, partition }, allowance)?;
                }
            }
        }
        Ok(())
    }

    pub fn note_takes_own_tags(&mut self, subscriber: SubscriberId) {
        if let Some(account) = account_mut(&mut self.accounts, subscriber) {
            account.takes_own_tags = true;
        }
    }

    /// Call after [`Self::flush`] on every recorder. Whatever the recorders book to the subscription later,
    /// for calls that are still open, does not reach the subscriber.
    pub fn retire(&mut self, subscriber: SubscriberId) {
        if let Some(account) = account_mut(&mut self.accounts, subscriber) {
            account.subscription = None;
            account.session = self.catalog.with_switched_off(&account.session);
        }
    }

    /// Discards an account. Returns the finished contexts that no account holds any more.
    pub fn close(&mut self, subscriber: SubscriberId) -> Vec<ContextId> {
        self.shared.timelines.close(subscriber);
        let closed: Vec<_> =
            self.accounts.extract_if(.., |it| it.subscriber == subscriber).collect();
        self.forget(closed.iter().flat_map(|account| account.archive.finished()).collect())
    }

    /// Notes that a context will do no more work. Returns the contexts that no account holds any more.
    pub fn finish(&mut self, context: ContextId) -> Result<Vec<ContextId>> {
        let mut let_go = vec![context];
        for Account { subscription, archive, .. } in &mut self.accounts {
            if subscription.is_some() || archive.knows(context) {
                let_go.extend(archive.finish(context)?);
            }
        }
        Ok(self.forget(let_go))
    }

    fn forget(&self, mut contexts: Vec<ContextId>) -> Vec<ContextId> {
        contexts.retain(|&id| !self.accounts.iter().any(|account| account.archive.knows(id)));
        for id in &contexts {
            self.catalog.contexts.remove(id);
        }
        contexts
    }

    pub fn partitions_of(
        &self,
        subscriber: SubscriberId,
        recorder: &Recorder,
        wanted: &Wanted,
    ) -> Vec<PartitionId> {
        let Some(subscription) = self.subscription_of(subscriber) else { return Vec::new() };
        let mut partitions = recorder.sums.partitions(wanted);
        partitions.retain(|&id| recorder.sums.owner(id).reader(subscription).is_some());
        partitions
    }

    pub fn read_recorder(
        &mut self,
        subscriber: SubscriberId,
        (wanted, how): (&Wanted, Reading),
        (recorder, now): (&mut Recorder, Stamp),
    ) -> Result<Vec<OwnedPartition>> {
        if matches!(wanted, Wanted::All) {
            recorder.settle_works(how == Reading::Last, now.wall);
        }
        let partitions = self.partitions_of(subscriber, recorder, wanted);
        let subscription = self.subscription_of(subscriber);
        let copy = |recorder: &mut Recorder, detail| {
            recorder.settle(Some(&partitions), now);
            let sums = &recorder.sums;
            let read = |&id: &PartitionId| {
                let (account, owner) = (self.account(subscriber)?, sums.owner(id));
                let mut work =
                    account.unless_cut(read(sums, id, owner.reader(subscription?)?, detail)?)?;
                work.tag.take_if(|_| {
                    account.has_budget && account.awaited_request(&owner.labels).is_some()
                });
                Some(work)
            };
            partitions.iter().filter_map(read).collect()
        };
        match how {
            Reading::Copy => Ok(copy(recorder, Detail::Paths)),
            Reading::Totals => Ok(copy(recorder, Detail::Functions)),
            Reading::Last => Ok(recorder.with_open_calls(|it| copy(it, Detail::Paths))),
            _ => self.take(Some(subscriber), (recorder, now), &partitions),
        }
    }

    /// Moves a recorder's tagged work to the accounts, which bound its size. Not needed while a subscriber
    /// takes its tags out itself.
    pub fn archive_tagged(&mut self, (recorder, now): (&mut Recorder, Stamp)) -> Result<()> {
        if !self.accounts.iter().any(|it| it.takes_own_tags && it.subscription.is_some()) {
            let mut partitions = recorder.sums.partitions(&Wanted::All);
            partitions.retain(|&id| recorder.sums.owner(id).labels.tag.is_some());
            self.flush((recorder, now), &partitions)?;
        }
        recorder.sums.reset_partition_baseline();
        Ok(())
    }

    /// Moves partitions out of a recorder, to each account and capture that they belong to.
    pub fn flush(&mut self, recorder: (&mut Recorder, Stamp), ids: &[PartitionId]) -> Result<()> {
        self.take(None, recorder, ids).map(drop)
    }

    /// As [`Self::flush`], but the part for `subscriber` is returned instead of stored.
    fn take(
        &mut self,
        subscriber: Option<SubscriberId>,
        (recorder, now): (&mut Recorder, Stamp),
        partitions: &[PartitionId],
    ) -> Result<Vec<OwnedPartition>> {
        recorder.settle(Some(partitions), now);
        let mut taken = Vec::new();
        for &id in partitions {
            let owner = recorder.sums.owner(id);
            let read_for = |reader| read(&recorder.sums, id, reader, Detail::Paths);
            let captures = owner.labels.captures();
            for capture in captures.filter(|it| it.is_open() && self.shares.has(it.id)) {
                let work = read_for(Reader::Capture(capture.depth)).into_iter().collect();
                self.shares.add(capture.id, self.for_capture(work))?;
            }
            for at in 0..self.accounts.len() {
                let (allowance, account) = (self.allowance(at), &mut self.accounts[at]);
                let reader = account.subscription.and_then(|it| owner.reader(it));
                // Checked before the tag is read, since another thread may route the request at any moment.
                let has_its_tag = account.awaited_request(&owner.labels).is_none();
                let Some(work) = reader.and_then(read_for) else { continue };
                match subscriber == Some(account.subscriber) && has_its_tag {
                    true => taken.extend(account.unless_cut(work)),
                    false => account.store(owner, work.partition, allowance)?,
                }
            }
        }
        recorder.empty(partitions).map(|()| taken)
    }

    /// The limit on tags for the account at index `at`, if any. A program that pops a tag for each request
    /// relies on that to free memory, so other accounts may hold only a fixed amount more than the program's.
    fn allowance(&self, at: usize) -> Option<Size> {
        let Account { subscriber, takes_own_tags, .. } = self.accounts[at];
        let programs =
            self.account(PROGRAM).filter(|_| subscriber != PROGRAM).map(|it| it.archive.size());
        (!takes_own_tags).then(|| programs.unwrap_or_default().and_unasked())
    }

    /// Combines `from_recorders` with the wanted work in the subscriber's account.
    pub fn read(
        &mut self,
        subscriber: SubscriberId,
        wanted: &Wanted,
        how: Reading,
        from_recorders: Vec<OwnedPartition>,
    ) -> Result<Unassembled> {
        self.share_out_unrecorded()?;
        let takes = matches!(how, Reading::Take | Reading::TakeAll);
        let is_all = matches!(wanted, Wanted::All);
        let timelines = is_all.then(|| self.shared.timelines.read(subscriber, takes));
        if takes {
            self.contenders = SlowestBlocks::default();
        }
        let Some(account) = account_mut(&mut self.accounts, subscriber) else {
            return Ok(Unassembled::default());
        };
        let mut work = if takes { account.take(wanted) } else { account.copy(wanted) }?;
        // A budget's requests are taken whole or not at all.
        if how == Reading::TakeAll && is_all && !account.has_budget {
            work.extend(account.take_unrouted());
        }
        if work.is_empty() {
            work = from_recorders
        } else {
            work.extend(from_recorders)
        }
        for ((context, tag), timeline) in timelines.into_iter().flatten() {
            let partition = Partition { timeline, ..Partition::default() };
            work.push(OwnedPartition { context, tag, partition });
        }
        let session = match account.subscription {
            Some(_) => self.catalog.with_switched_off(&account.session),
            None => account.session.clone(),
        };
        if takes && is_all && !account.session.partial.is_empty() {
            Arc::make_mut(&mut account.session).partial = Default::default();
        }
        let mut read = Unassembled::new(&self.catalog, session, work);
        if account.has_folded_tags {
            read.gaps
                .note("there were too many different tags, so later ones are summed as <other>");
        }
        account.has_folded_tags &= !(takes && is_all);
        Ok(read)
    }

    /// Copies a just-closed capture's work from a recorder into `share`. The work also stays
    /// in the recorder, as if there had been no capture.
    pub fn close_capture(
        &mut self,
        capture: &Capture,
        (recorder, now): (&mut Recorder, Stamp),
        share: Option<&mut Vec<OwnedPartition>>,
    ) -> Result<()> {
        let wanted = Wanted::Only(PartitionGroup::Capture(capture.id));
        let mut partitions = recorder.sums.partitions(&wanted);
        recorder.settle(Some(&partitions), now);
        if let Some(share) = share {
            let read =
                |&id| read(&recorder.sums, id, Reader::Capture(capture.depth), Detail::Paths);
            share.extend(partitions.iter().filter_map(read));
        }
        // A budget's account keeps a slow request apart, so it must get it before it is absorbed among the others.
        if capture.is_slow() {
            self.flush((recorder, now), &partitions)?;
            partitions = recorder.sums.partitions(&wanted);
        }
        recorder.absorb(&partitions)?;
        if recorder.sums.has_absorbed_too_much() {
            let partitions = recorder.sums.partitions(&Wanted::Absorbed);
            self.flush((recorder, now), &partitions)?;
        }
        self.accounts.iter_mut().try_for_each(Account::route)
    }

    /// Call after [`Self::close_capture`] on each of the capture's recorders.
    pub fn complete_capture_work(&self, capture: &Capture, work: Vec<OwnedPartition>, gaps: Gaps) {
        let mut work = self.for_capture(work);
        work.gaps = gaps;
        self.shares.add_last(capture.id, work);
    }

    fn for_capture(&self, mut work: Vec<OwnedPartition>) -> Unassembled {
        work.iter_mut().for_each(|it| drop(it.tag.take_if(|tag| *tag == CUT)));
        Unassembled::new(&self.catalog, self.catalog.with_switched_off(&self.capture_session), work)
    }

    pub fn heap_bytes(&self) -> usize {
        self.accounts.iter().map(|account| account.archive.heap_bytes()).sum::<usize>()
            + self.shared.logical_paths.heap_bytes()
            + self.shared.timelines.heap_bytes()
            + self.shared.wakeups.heap_bytes()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Copy,
    /// A copy that need not have paths or edges.
    Totals,
    /// A copy for a process that is about to end, in which the open calls are counted as such.
    Last,
    /// Removes the work that is read.
    Take,
    /// As `Take`, and also removes the work of requests that still have no route.
    TakeAll,
}

fn account_mut(accounts: &mut [Account], subscriber: SubscriberId) -> Option<&mut Account> {
    accounts.iter_mut().find(|account| account.subscriber == subscriber)
}

fn read(sums: &Sums, id: PartitionId, reader: Reader, detail: Detail) -> Option<OwnedPartition> {
    let owner = sums.owner(id);
    let (context, tag) = (owner.context, owner.labels.booked_tag().cloned());
    Some(OwnedPartition { context, tag, partition: sums.read(id, reader, detail)? })
}

const MOST_TAGS: usize = 10_000;

/// The times of each tag's slowest blocks that every account still holds. Only a block that is slow
/// enough to join them is worth making a profile for.
#[derive(Default)]
pub struct SlowestBlocks(FxHashMap<Tag, BinaryHeap<Reverse<u64>>>);

impl SlowestBlocks {
    /// Returns whether a block is one of its tag's `count` slowest, and if so remembers it.
    pub fn admit(&mut self, tag: &Tag, elapsed: u64, count: u32) -> bool {
        if self.0.len() >= MOST_TAGS && !self.0.contains_key(tag) {
            return false;
        }
        let times = self.0.entry(tag.clone()).or_default();
        times.push(Reverse(elapsed));
        times.len() <= count as usize || times.pop() != Some(Reverse(elapsed))
    }
}
