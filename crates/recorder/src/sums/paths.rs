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
    /// Inverted, so that this and `site` together are [`Callee::key`].
    not_logical: u32,
    /// The node that was last looked up on this path, or [`NONE`]. Usually the next lookup wants the same one.
    pub(super) latest: NodeId,
    pub function: FunctionId,
    caller: u32,
    is_edge: bool,
    /// Whether any call on the path is inside another of the same function or along the same edge.
    pub is_recursive: bool,
}

impl Path {
    #[inline(always)]
    pub fn callee(&self) -> Callee {
        Callee { function: self.function, site: self.site, logical: self.logical() }
    }

    #[inline(always)]
    pub fn logical(&self) -> u32 {
        !self.not_logical
    }

    #[inline(always)]
    pub fn is_of(&self, callee: Callee) -> bool {
        self.callee().key() == callee.key()
    }

    #[inline(always)]
    pub fn caller(&self) -> Caller {
        if self.is_edge { Caller::Site(self.caller) } else { Caller::Path(self.caller) }
    }

    /// [`NONE`] for a root, and for a path past the node budget.
    pub fn parent(&self) -> PathId {
        if self.is_edge { NONE } else { self.caller }
    }

    fn hash(&self) -> u64 {
        hash(self.caller(), self.callee())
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
    by_key: HashTable<PathId>,
}

impl Paths {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline(always)]
    pub(super) fn find(&self, caller: Caller, callee: Callee) -> Option<PathId> {
        let is_it = |&id: &PathId| self[id].is_of(callee) && self[id].caller() == caller;
        self.by_key.find(hash(caller, callee), is_it).copied()
    }

    /// For a path past the node budget, returns the calling site instead.
    pub fn calling_function(&self, path: PathId) -> Option<FunctionId> {
        match self[path].caller() {
            Caller::Path(parent) => self.all.get(parent as usize).map(|parent| parent.function),
            Caller::Site(site) => Some(site),
        }
    }

    /// The path must not exist yet.
    pub fn insert(&mut self, caller: Caller, callee: Callee, is_recursive: bool) -> PathId {
        let (id, all) = (self.all.len() as PathId, &self.all);
        self.by_key.insert_unique(hash(caller, callee), id, |&id| all[id as usize].hash());
        let Callee { function, site, logical } = callee;
        let is_edge = matches!(caller, Caller::Site(_));
        let (Caller::Path(caller) | Caller::Site(caller)) = caller;
        let (not_logical, latest) = (!logical, NONE);
        self.all.push(Path { site, not_logical, latest, function, caller, is_edge, is_recursive });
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
        for (path, keep) in std::mem::take(self).all.into_iter().zip(keep) {
            let caller = match path.caller() {
                Caller::Path(parent) if parent != NONE => Caller::Path(new_ids[parent as usize]),
                caller => caller,
            };
            let mut id = NONE;
            if keep {
                id = self.insert(caller, path.callee(), path.is_recursive);
                self[id].latest = path.latest;
            }
            new_ids.push(id);
        }
        new_ids
    }

    pub fn heap_bytes(&self) -> usize {
        self.all.capacity() * size_of::<Path>() + table_bytes::<PathId>(self.by_key.capacity())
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
