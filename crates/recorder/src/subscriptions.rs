//! The subscriptions that work is recorded under.

use std::sync::Arc;

/// Identifies one unbroken period of one subscriber's recording.
pub type SubscriptionId = u64;

/// Oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subscriptions(Arc<[SubscriptionId]>);

impl Subscriptions {
    /// Positions must fit a byte.
    pub const MOST: usize = 127;

    pub fn iter(&self) -> impl Iterator<Item = SubscriptionId> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub(crate) fn count(&self) -> u8 {
        self.0.len() as u8
    }

    pub fn position(&self, subscription: SubscriptionId) -> Option<u8> {
        self.0.iter().position(|&it| it == subscription).map(|at| at as u8)
    }

    /// The length of the prefix that ends with the last subscription that `other` has too. Any in the
    /// prefix that `other` lacks have ended.
    pub(crate) fn shared_with(&self, other: &Self) -> u8 {
        self.0.iter().rposition(|it| other.0.contains(it)).map_or(0, |at| at as u8 + 1)
    }
}

impl FromIterator<SubscriptionId> for Subscriptions {
    fn from_iter<I: IntoIterator<Item = SubscriptionId>>(subscriptions: I) -> Self {
        Self(subscriptions.into_iter().collect())
    }
}
