//! The call paths that a thread has taken. All of its partitions share them.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use yrs_model::{FunctionId, NONE};

use crate::{Callee, NodeId, PathId, table_bytes};

/// The function id that stands for the paths that did not fit the budget.
pub const OVERFLOW: FunctionId = 0;

/// The parent of a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// An earlier path, or [`NONE`].
    Path(PathId),
    /// Past the node budget only the calling site is kept, or [`NONE`].
    Site(FunctionId),
}

pub struct Path {
    pub site: FunctionId,
    caller: u32,
    /// The node that was last looked up on this path, or [`NONE`]. Usually the next lookup wants the same one.
    pub(super) latest: NodeId,
    /// The flags below. The other bits are zero if the callee is a plain function, and otherwise one more than its
    /// index among the unusual callees.
    details: u32,
}

const IS_EDGE: u32 = 1 << 31;
const IS_RECURSIVE: u32 = 1 << 30;

impl Path {
    /// Whether any call on the path is inside another of the same function or along the same edge.
    #[inline(always)]
    pub fn is_recursive(&self) -> bool {
        self.details & IS_RECURSIVE != 0
    }

    #[inline(always)]
    pub fn caller(&self) -> Caller {
        if self.details & IS_EDGE != 0 {
            Caller::Site(self.caller)
        } else {
            Caller::Path(self.caller)
        }
    }

    /// [`NONE`] for a root, and for a path past the node budget.
    pub fn parent(&self) -> PathId {
        if self.details & IS_EDGE != 0 { NONE } else { self.caller }
    }

    #[inline(always)]
    fn callee(&self, unusual: &[Callee]) -> Callee {
        match self.details % IS_RECURSIVE {
            0 => self.site.into(),
            number => unusual[number as usize - 1],
        }
    }
}

#[inline(always)]
fn hash(caller: Caller, callee: Callee) -> u64 {
    let (Caller::Path(caller) | Caller::Site(caller)) = caller;
    let high = caller ^ (!callee.logical).reverse_bits();
    FxBuildHasher.hash_one(u64::from(high) << 32 | u64::from(callee.site))
}

/// Parents come before their children.
#[derive(Default)]
pub struct Paths {
    all: Vec<Path>,
    /// The callees that are on an instance, or are the roots of started work.
    unusual: Vec<Callee>,
    /// A path that comes straight after its parent, as a first callee does, is found there and is not in here.
    by_key: HashTable<PathId>,
}

impl Paths {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline(always)]
    pub fn callee(&self, path: PathId) -> Callee {
        self[path].callee(&self.unusual)
    }

    #[inline(always)]
    pub(super) fn find(&self, caller: Caller, callee: Callee) -> Option<PathId> {
        let is_it =
            |&id: &PathId| self[id].caller() == caller && self.callee(id).key() == callee.key();
        let next = match caller {
            Caller::Path(parent) => parent.wrapping_add(1),
            Caller::Site(_) => NONE,
        };
        if next as usize == self.all.len() {
            return None;
        }
        let if_next = Some(next).filter(|&it| it != NONE && is_it(&it));
        if_next.or_else(|| self.by_key.find(hash(caller, callee), is_it).copied())
    }

    /// For a path past the node budget, returns the calling site instead.
    pub fn calling_function(&self, path: PathId) -> Option<FunctionId> {
        match self[path].caller() {
            Caller::Path(parent) => (parent != NONE).then(|| self.callee(parent).function),
            Caller::Site(site) => Some(site),
        }
    }

    /// The path must not exist yet.
    pub fn insert(&mut self, caller: Caller, callee: Callee, is_recursive: bool) -> PathId {
        let (id, Self { all, unusual, by_key }) = (self.all.len() as PathId, self);
        let rehash =
            |&id: &PathId| hash(all[id as usize].caller(), all[id as usize].callee(unusual));
        if caller != Caller::Path(id.wrapping_sub(1)) {
            by_key.insert_unique(hash(caller, callee), id, rehash);
        }
        let mut details = IS_EDGE * u32::from(matches!(caller, Caller::Site(_)))
            + IS_RECURSIVE * u32::from(is_recursive);
        if callee != callee.site.into() {
            unusual.push(callee);
            details += unusual.len() as u32;
        }
        let (Caller::Path(caller) | Caller::Site(caller)) = caller;
        all.push(Path { site: callee.site, caller, latest: NONE, details });
        id
    }

    /// Keeps only the paths in `keep` and their ancestors. Returns the new ids, by old id.
    pub(super) fn compact(&mut self, mut keep: Vec<bool>) -> Vec<PathId> {
        for (id, path) in self.all.iter().enumerate().rev() {
            if keep[id] && path.parent() != NONE {
                keep[path.parent() as usize] = true;
            }
        }
        let mut new_ids: Vec<PathId> = Vec::with_capacity(keep.len());
        let Self { all, unusual, .. } = std::mem::take(self);
        for (path, keep) in all.into_iter().zip(keep) {
            let caller = match path.caller() {
                Caller::Path(parent) if parent != NONE => Caller::Path(new_ids[parent as usize]),
                caller => caller,
            };
            let mut id = NONE;
            if keep {
                id = self.insert(caller, path.callee(&unusual), path.is_recursive());
                self[id].latest = path.latest;
            }
            new_ids.push(id);
        }
        new_ids
    }

    pub fn heap_bytes(&self) -> usize {
        self.all.capacity() * size_of::<Path>()
            + self.unusual.capacity() * size_of::<Callee>()
            + table_bytes::<PathId>(self.by_key.capacity())
    }
}

impl Index<PathId> for Paths {
    type Output = Path;
    #[inline(always)]
    fn index(&self, id: PathId) -> &Path {
        &self.all[id as usize]
    }
}

impl IndexMut<PathId> for Paths {
    #[inline(always)]
    fn index_mut(&mut self, id: PathId) -> &mut Path {
        &mut self.all[id as usize]
    }
}
