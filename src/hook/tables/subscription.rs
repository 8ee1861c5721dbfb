//! Each subscriber's request for recording, and the settings that they share.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use yrs_model::{Clock, ContextId};
use yrs_recorder::SubscriptionId;
use yrs_recorder::ledger::{AccountOptions, SubscriberId};

use super::callbacks::Callbacks;
use super::options::{HookKind, Options};
pub use yrs_recorder::ledger::PROGRAM;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscriberKind {
    Plain,
    /// `yrs run`.
    Command,
    /// `yrs attach` or `yrs top`.
    Remote,
    /// The program's subscription while another subscriber records, until the program calls `start()` itself.
    /// It ends with that subscriber's, and its work is forgotten then.
    Inherited {
        from: SubscriberId,
    },
}

#[derive(Clone)]
pub struct Subscription {
    pub subscriber: SubscriberId,
    pub id: SubscriptionId,
    pub options: Arc<Options>,
    pub kind: SubscriberKind,
}

impl Subscription {
    pub fn terms(&self) -> AccountOptions {
        AccountOptions {
            subscriber: self.subscriber,
            subscription: self.id,
            limits: self.options.limits,
            takes_own_tags: self.subscriber == PROGRAM && self.kind == SubscriberKind::Plain,
            wants_causes: !self.options.skips_causes,
            wants_operations: self.options.records_operations(),
            keeps_arguments: self.options.keeps_arguments,
            has_budget: self.options.budget.is_some(),
            timeline: self.options.timeline,
        }
    }

    /// `greenlet` is an address, or zero if it is not known or the backend is not for greenlets.
    /// `custom` is what the id callback has said, if anything.
    pub fn covers(&self, state_id: u64, greenlet: usize, custom: Option<ContextId>) -> bool {
        self.options.only_thread.is_none_or(|only| only == state_id)
            && self.options.only_greenlet.is_none_or(|only| [0, only].contains(&greenlet))
            && self.options.only_custom.zip(custom).is_none_or(|(only, it)| only == it)
    }
}

impl Options {
    /// All that these subscriptions ask for; `None` if there are none. Recording that is on keeps its hook.
    pub fn covering(subscriptions: &[Subscription], running: Option<&Self>) -> Option<Self> {
        let first = &subscriptions.first()?.options;
        let all = subscriptions.iter().map(|it| &it.options);
        let have_same_thread = all.clone().all(|it| it.only_thread == first.only_thread);
        let mut sum = Self {
            hook: running.map_or(first.hook, |running| running.hook),
            builtins: all.clone().any(|it| it.builtins),
            only_thread: first.only_thread.filter(|_| have_same_thread),
            probes_only: all.clone().all(|it| it.probes_only),
            skips_causes: all.clone().all(|it| it.skips_causes),
            skips_operations: all.clone().all(|it| it.skips_operations),
            finds_requests: all.clone().any(|it| it.finds_requests),
            timeline: all.clone().filter_map(|it| it.timeline).min(),
            limits: first.limits,
            ..Self::default()
        };
        sum.is_light = sum.hook != HookKind::SetProfile && all.clone().all(|it| it.is_light);
        for options in all.clone() {
            sum.lines.codes.extend(options.lines.codes.clone());
            sum.lines.named.extend(options.lines.named.clone());
            sum.instances.0.extend(options.instances.0.clone());
            sum.keep_slowest = sum.keep_slowest.max(options.keep_slowest);
            sum.limits.paths = sum.limits.paths.max(options.limits.paths);
        }
        if sum.singles_out_code() {
            let rules: Vec<_> = all.map(|it| it.code_rules).filter(|&rules| rules != 0).collect();
            sum.code_rules = FxBuildHasher.hash_one((sum.probes_only, rules)).max(1);
        }
        Some(sum)
    }
}

/// Replaced as a whole, so that a thread can keep a copy and read it without a lock.
#[derive(Clone, Default)]
pub struct Settings {
    /// Oldest first.
    pub subscriptions: Vec<Subscription>,
    /// What is being recorded, if anything is.
    pub running: Option<Arc<Options>>,
    /// Between a budget's bursts, what the next one will record.
    pub resting: Option<Arc<Options>>,
    pub clock: Clock,
    pub greenlet_backend: bool,
    pub callbacks: Callbacks,
}

impl Settings {
    /// What is being recorded, or will be in the next burst.
    pub fn options(&self) -> Option<&Arc<Options>> {
        self.running.as_ref().or(self.resting.as_ref())
    }

    pub fn subscription_of(&self, subscriber: SubscriberId) -> Option<&Subscription> {
        self.subscriptions.iter().find(|it| it.subscriber == subscriber)
    }

    pub fn has_subscriber(&self, kind: SubscriberKind) -> bool {
        self.subscriptions.iter().any(|it| it.kind == kind)
    }
}
