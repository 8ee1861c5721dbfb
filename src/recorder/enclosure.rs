//! Whether a call is recursive, for each of those who may read it.

use crate::profile::{Level, Nesting};

/// The open calls of the same thing that surround a call: zero for none, otherwise one more than
/// the number of captures that hold both calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Enclosure {
    pub anywhere: u8,
    pub in_strand: u8,
}

/// By function, by edge and by instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Enclosures(pub [Enclosure; 3]);

impl Enclosures {
    /// As seen from the capture at this depth; zero for the whole session.
    pub fn nesting(self, capture_depth: u8) -> Nesting {
        let [function, edge, instance] = self.0.map(|enclosure| {
            if enclosure.in_strand > capture_depth {
                Level::Recursive
            } else if enclosure.anywhere > capture_depth {
                Level::InOtherStrand
            } else {
                Level::Outermost
            }
        });
        Nesting { function, edge, instance }
    }
}
