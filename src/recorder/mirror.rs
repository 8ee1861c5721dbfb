//! Works out whether a call is recursive.
//!
//! That is a property of the path, so it is settled once, when a node is created. Ordinary calls
//! and returns do no work for it: the mirror catches up with the stack only when it is asked.

use rustc_hash::FxHashMap;

use super::open_strand::{OpenStrands, StrandId};
use super::stack::{Callee, Stack, flag};
use super::table_bytes;
use super::tree::Tree;
use crate::profile::{FunctionId, Level, NONE, Nesting};

/// The open calls of the same thing that surround a call: zero for none, otherwise one more than
/// the number of captures that hold both calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Enclosure {
    anywhere: u8,
    in_strand: u8,
}

/// By function, by edge and by instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Enclosures([Enclosure; 3]);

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

type Key = u64;

/// A call is a call of a function, along an edge, and perhaps on an instance.
fn keys(caller: FunctionId, callee: Callee) -> [Option<Key>; 3] {
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    [
        Some(pair(NONE, callee.function)),
        (caller != NONE).then(|| pair(caller, callee.function)),
        (callee.site != callee.function).then(|| pair(NONE, callee.site)),
    ]
}

/// A copy of the stack as it was when last asked, indexed by key.
#[derive(Default)]
pub struct Mirror {
    calls: Vec<MirroredCall>,
    innermost: FxHashMap<Key, u32>,
}

struct MirroredCall {
    function: FunctionId,
    strand: StrandId,
    /// Each key, with the depth of the next call outwards that has it.
    links: [Option<(Key, u32)>; 3],
}

impl Mirror {
    fn caller(&self) -> FunctionId {
        self.calls.last().map_or(NONE, |call| call.function)
    }

    fn push(&mut self, callee: Callee, strand: StrandId) {
        let depth = self.calls.len() as u32;
        let link =
            |key: Option<Key>| Some((key?, self.innermost.insert(key?, depth).unwrap_or(NONE)));
        let links = keys(self.calls.last().map_or(NONE, |call| call.function), callee).map(link);
        self.calls.push(MirroredCall { function: callee.function, strand, links });
    }

    fn truncate(&mut self, depth: usize) {
        for call in self.calls.drain(depth..).rev() {
            for (key, outer) in call.links.into_iter().flatten() {
                match outer {
                    NONE => self.innermost.remove(&key),
                    _ => self.innermost.insert(key, outer),
                };
            }
        }
    }

    fn enclosure(
        &self,
        view: usize,
        key: Key,
        strand: StrandId,
        strands: &OpenStrands,
    ) -> Enclosure {
        let mut found = Enclosure::default();
        let mut depth = self.innermost.get(&key).copied().unwrap_or(NONE);
        while let Some(call) = self.calls.get(depth as usize) {
            let (ours, theirs) = (&strands[strand], &strands[call.strand]);
            let reach = ours.marks.shared_captures(&theirs.marks).saturating_add(1);
            found.anywhere = found.anywhere.max(reach);
            if ours.context == theirs.context && ours.marks.has_same_tag(&theirs.marks) {
                found.in_strand = found.in_strand.max(reach);
            }
            if call.strand == strand {
                break;
            }
            depth = call.links[view].map_or(NONE, |(_, outer)| outer);
        }
        found
    }

    pub fn heap_bytes(&self) -> usize {
        self.calls.capacity() * size_of::<MirroredCall>()
            + table_bytes::<(Key, u32)>(self.innermost.capacity())
    }
}

impl Stack {
    /// What would surround a call of `callee` made now.
    pub fn enclosures(
        &mut self,
        callee: Callee,
        strand: StrandId,
        tree: &Tree,
        strands: &OpenStrands,
    ) -> Enclosures {
        let mirror = self.mirror.get_or_insert_default();
        let newest = self.frames.iter().rposition(|frame| frame.flags & flag::MIRRORED != 0);
        let unchanged = newest.map_or(0, |depth| depth + 1);
        mirror.truncate(unchanged);
        for frame in &mut self.frames[unchanged..] {
            let node = &tree.nodes[frame.place.node as usize];
            mirror.push(Callee { function: node.function, site: node.site }, node.strand);
            frame.flags |= flag::MIRRORED;
        }
        let keys = keys(mirror.caller(), callee);
        Enclosures(std::array::from_fn(|view| {
            keys[view].map(|key| mirror.enclosure(view, key, strand, strands)).unwrap_or_default()
        }))
    }
}
