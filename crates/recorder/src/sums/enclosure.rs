//! Whether a call is recursive, for each capture and subscription that may read it.
//!
//! A call is recursive to a reader only if that reader also has the call that encloses it. A reader does
//! not have an outer call that began before its capture opened or its subscription began.

use yrs_model::{Level, Nesting, Relation};

use crate::{Labels, Subscriptions};

/// Who a partition is being read for.
#[derive(Clone, Copy, Debug)]
pub enum Reader {
    /// The partition's capture at this depth.
    Capture(u8),
    /// The partition's subscription at this position.
    Subscription(u8),
}

/// Which of a call's readers also have an enclosing call. Captures nest, and subscriptions are in order
/// of age, so these readers are always a prefix of each list.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Reach {
    /// Zero if there is no enclosing call, otherwise one more than the number of captures.
    pub captures: u8,
    pub subscriptions: u8,
}

impl Reach {
    /// The reach of an enclosing call that has the same labels and subscriptions.
    #[inline]
    pub fn of_all_readers(labels: &Labels, subscriptions: &Subscriptions) -> Self {
        let captures = labels.capture.as_ref().map_or(0, |it| it.depth).saturating_add(1);
        Self { captures, subscriptions: subscriptions.count() }
    }

    pub fn widen(&mut self, other: Self) {
        self.captures = self.captures.max(other.captures);
        self.subscriptions = self.subscriptions.max(other.subscriptions);
    }

    fn includes(self, reader: Reader) -> bool {
        match reader {
            Reader::Capture(depth) => self.captures > depth,
            Reader::Subscription(position) => self.subscriptions > position,
        }
    }
}

/// The open calls of the same function, edge or instance that enclose a call.
#[derive(Clone, Copy, Default)]
pub struct Enclosure {
    pub anywhere: Reach,
    /// The enclosing calls with the same context and tag.
    pub in_partition: Reach,
    /// Whether enclosing calls in other partitions share the context or the tag.
    pub kin: Relation,
}

impl Enclosure {
    /// For a call whose nearest enclosing call is in its own partition.
    #[inline(always)]
    pub fn by_own_partition(labels: &Labels, subscriptions: &Subscriptions) -> Self {
        let reach = Reach::of_all_readers(labels, subscriptions);
        Self { anywhere: reach, in_partition: reach, kin: Relation::default() }
    }
}

/// By function, by edge and by instance. Each is packed in a word, which compares faster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Enclosures([u32; 3]);

/// A count of subscriptions leaves this bit of its byte free for a flag of [`Relation`].
const KIN: u8 = 0x80;
const _: () = assert!(Subscriptions::MOST < KIN as usize);

impl Enclosures {
    #[inline(always)]
    pub fn new(views: [Enclosure; 3]) -> Self {
        Self(views.map(|Enclosure { anywhere, in_partition, kin }| {
            u32::from_ne_bytes([
                anywhere.captures,
                anywhere.subscriptions | (KIN * u8::from(kin.shares_context())),
                in_partition.captures,
                in_partition.subscriptions | (KIN * u8::from(kin.shares_tag())),
            ])
        }))
    }

    pub fn nesting(self, reader: Reader) -> Nesting {
        let [function, edge, instance] = self.0.map(|word| {
            let [a, b, c, d] = word.to_ne_bytes();
            let anywhere = Reach { captures: a, subscriptions: b & !KIN };
            let in_partition = Reach { captures: c, subscriptions: d & !KIN };
            if in_partition.includes(reader) {
                Level::Recursive
            } else if anywhere.includes(reader) {
                Level::InOtherPartition(Relation::new(b & KIN != 0, d & KIN != 0))
            } else {
                Level::Outermost
            }
        });
        Nesting { function, edge, instance }
    }
}
