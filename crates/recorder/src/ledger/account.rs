//! One subscriber's work that has left the recorders.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use yrs_model::{ContextId, Partition, PartitionSum, Result, SLOW_REQUESTS_CONTEXT, Session, Tag};

use super::archive::{Archive, Limits, Size};
use super::catalog::OwnedPartition;
use crate::labels::CUT;
use crate::{Labels, Owner, PartitionGroup, SubscriptionId, Wanted};

/// Whoever records and reads independently: the program, `yrs run`, a call budget.
pub type SubscriberId = u64;
/// Other subscribers' ids are serial numbers, which start at one.
pub const PROGRAM: SubscriberId = 0;

#[derive(Clone, Copy)]
pub struct AccountOptions {
    pub subscriber: SubscriberId,
    pub subscription: SubscriptionId,
    pub limits: Limits,
    /// Whether the subscriber can be relied on to take out the tags that it does not want kept.
    pub takes_own_tags: bool,
    pub wants_causes: bool,
    pub wants_operations: bool,
    pub keeps_arguments: bool,
    pub has_budget: bool,
    /// The minimum length of an event on the subscriber's timeline. `None` for no timeline.
    pub timeline: Option<u64>,
}

/// The work of a request whose route is not known yet. Under a budget, also that of any that may yet be cut.
struct Unrouted {
    labels: Labels,
    sum: PartitionSum,
}

#[derive(Default)]
pub struct Account {
    pub subscriber: SubscriberId,
    /// The subscription under which the recorders hold work for this account, if they hold any.
    pub subscription: Option<SubscriptionId>,
    pub session: Arc<Session>,
    pub archive: Archive,
    pub takes_own_tags: bool,
    pub has_budget: bool,
    /// Whether the account holds work under `<other>` for lack of room.
    pub has_folded_tags: bool,
    /// By request and context.
    unrouted: FxHashMap<(u64, ContextId), Unrouted>,
}

impl Account {
    pub fn new(subscriber: SubscriberId, session: Arc<Session>) -> Self {
        Self { subscriber, session, ..Self::default() }
    }

    /// The id of the request that must go further before work under these labels can be given its tag.
    pub fn awaited_request(&self, labels: &Labels) -> Option<u64> {
        awaited_request(labels, self.has_budget)
    }

    /// Work that a budget has cut is no part of that budget's profile. For any other it is untagged, as is the work
    /// of every request that began before recording did.
    pub fn unless_cut(&self, mut work: OwnedPartition) -> Option<OwnedPartition> {
        let is_cut = work.tag.take_if(|it| *it == CUT).is_some();
        (!is_cut || !self.has_budget).then_some(work)
    }

    /// A budget seeks out slow requests, so its sample has too many. They are kept apart to be weighted apart.
    fn context_for(&self, context: ContextId, labels: &Labels) -> ContextId {
        let is_slow = self.has_budget && labels.budgeted_block().is_some_and(|it| it.is_slow());
        if is_slow { SLOW_REQUESTS_CONTEXT } else { context }
    }

    pub fn store(&mut self, owner: &Owner, partition: Partition, most: Option<Size>) -> Result<()> {
        let (context, labels) = (owner.context, &owner.labels);
        if let Some(request) = self.awaited_request(labels) {
            let new = || Unrouted { labels: labels.clone(), sum: PartitionSum::default() };
            return self.unrouted.entry((request, context)).or_insert_with(new).sum.add(&partition);
        }
        let context = self.context_for(context, labels);
        self.archive(OwnedPartition { context, tag: labels.booked_tag().cloned(), partition }, most)
    }

    /// Once the archive has reached the size `most`, work under a new tag is stored as `<other>`.
    pub fn archive(&mut self, work: OwnedPartition, most: Option<Size>) -> Result<()> {
        let Some(mut work) = self.unless_cut(work) else { return Ok(()) };
        let lacks_room =
            |tag: &&mut Tag| most.is_some_and(|most| !self.archive.has_room_for(tag, most));
        if let Some(tag) = work.tag.as_mut().filter(lacks_room) {
            (*tag, self.has_folded_tags) = (Tag::Text("<other>".into()), true);
        }
        self.archive.store(work)
    }

    /// Archives the unrouted work of the requests that now have their route.
    pub fn route(&mut self) -> Result<()> {
        let is_routed =
            |_: &_, it: &mut Unrouted| awaited_request(&it.labels, self.has_budget).is_none();
        let routed: Vec<_> = self.unrouted.extract_if(is_routed).collect();
        for ((_, context), Unrouted { labels, sum }) in routed {
            let (tag, partition) = (labels.booked_tag().cloned(), sum.finish());
            let context = self.context_for(context, &labels);
            self.archive(OwnedPartition { context, tag, partition }, None)?;
        }
        Ok(())
    }

    /// Copies the wanted work. A request that has no route yet is returned untagged.
    pub fn copy(&mut self, wanted: &Wanted) -> Result<Vec<OwnedPartition>> {
        self.route()?;
        let mut work = self.archive.copy(wanted)?;
        let is_wanted = |context| match wanted {
            Wanted::Only(group) => *group == PartitionGroup::Context(context),
            _ => matches!(wanted, Wanted::All),
        };
        for (&(_, context), it) in self.unrouted.iter().filter(|(key, _)| is_wanted(key.1)) {
            work.push(OwnedPartition { context, tag: None, partition: it.sum.so_far().clone() });
        }
        Ok(work)
    }

    /// Removes the wanted work. A request that has no route yet stays for a later reading.
    pub fn take(&mut self, wanted: &Wanted) -> Result<Vec<OwnedPartition>> {
        self.route()?;
        self.archive.take(wanted)
    }

    /// Removes the requests that have no route yet, for when there may be no later reading.
    pub fn take_unrouted(&mut self) -> impl Iterator<Item = OwnedPartition> {
        let work = self.unrouted.drain().map(|((_, context), it)| (context, it.sum.finish()));
        work.map(|(context, partition)| OwnedPartition { context, tag: None, partition })
    }
}

fn awaited_request(labels: &Labels, has_budget: bool) -> Option<u64> {
    match labels.budgeted_block() {
        Some(block) if block.is_cut() => None,
        Some(block) if has_budget && block.is_open() => Some(block.id),
        _ => labels.awaited_request(),
    }
}
