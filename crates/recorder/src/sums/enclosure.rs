//! Whether a call is recursive, for each of those who may read it.
//!
//! A call is recursive to a reader only if that reader also has the call that surrounds it. An
//! outer call that began before a capture opened, or before a lease began, is not theirs.

use yrs_model::{Kin, Level, Nesting};

use crate::Leases;

/// Who a strand is being read for.
#[derive(Clone, Copy, Debug)]
pub enum Reader {
    /// The strand's capture at this depth.
    Capture(u8),
    /// The strand's lease at this position.
    Lease(u8),
}

/// Which of a call's readers have a call that surrounds it. Captures nest, and leases are in order
/// of age, so those are always the first few of each.
#[derive(Clone, Copy, Default)]
pub struct Reach {
    /// Zero if there is no such call, otherwise one more than the number of captures.
    pub captures: u8,
    pub leases: u8,
}

impl Reach {
    pub fn widen(&mut self, other: Self) {
        self.captures = self.captures.max(other.captures);
        self.leases = self.leases.max(other.leases);
    }

    fn includes(self, reader: Reader) -> bool {
        match reader {
            Reader::Capture(depth) => self.captures > depth,
            Reader::Lease(position) => self.leases > position,
        }
    }
}

/// The open calls of the same thing that surround a call.
#[derive(Clone, Copy, Default)]
pub struct Enclosure {
    pub anywhere: Reach,
    /// Those of the same context and tag.
    pub in_strand: Reach,
    /// What those of other strands share with it.
    pub kin: Kin,
}

/// By function, by edge and by instance. Each is packed in a word, which compares faster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Enclosures([u32; 3]);

/// A count of leases leaves this bit of its byte free, for the kin.
const KIN: u8 = 0x80;
const _: () = assert!(Leases::MOST < KIN as usize);

impl Enclosures {
    pub fn new(views: [Enclosure; 3]) -> Self {
        Self(views.map(|Enclosure { anywhere, in_strand, kin }| {
            u32::from_ne_bytes([
                anywhere.captures,
                anywhere.leases | (KIN * u8::from(kin.context)),
                in_strand.captures,
                in_strand.leases | (KIN * u8::from(kin.tag)),
            ])
        }))
    }

    pub fn nesting(self, reader: Reader) -> Nesting {
        let [function, edge, instance] = self.0.map(|word| {
            let [a, b, c, d] = word.to_ne_bytes();
            let (anywhere, in_strand) =
                (Reach { captures: a, leases: b & !KIN }, Reach { captures: c, leases: d & !KIN });
            if in_strand.includes(reader) {
                Level::Recursive
            } else if anywhere.includes(reader) {
                Level::InOtherStrand(Kin { context: b & KIN != 0, tag: d & KIN != 0 })
            } else {
                Level::Outermost
            }
        });
        Nesting { function, edge, instance }
    }
}
