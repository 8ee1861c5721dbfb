//! The work of closed captures, summed by path. It has no nodes, so it costs none of the node budget,
//! and adding a request to it builds nothing that the previous request did not.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use yrs_model::{NONE, ORIGINS_KEPT, Result};

use super::Enclosures;
use super::values::{CommonValues, PathValues, RareValues};
use crate::{PathId, table_bytes};

struct Entry {
    common: CommonValues,
    path: PathId,
    enclosures: Enclosures,
    /// An index into `Absorbed::rare`, or [`NONE`].
    rare: u32,
}

#[derive(Default)]
pub struct Absorbed {
    entries: Vec<Entry>,
    /// Requests repeat themselves, so the entry after the one last added to is usually the next.
    guess: usize,
    /// Hashed by path alone, since a path seldom has more than one kind of enclosure.
    by_key: HashTable<u32>,
    rare: Vec<RareValues>,
    origins: Vec<u64>,
}

impl Absorbed {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline(always)]
    pub fn add(
        &mut self,
        path: PathId,
        enclosures: &Enclosures,
        common: &CommonValues,
        rare: Option<&RareValues>,
    ) -> Result<()> {
        let is_it = |entry: &Entry| entry.path == path && entry.enclosures == *enclosures;
        let at = match self.entries.get(self.guess).is_some_and(is_it) {
            true => self.guess,
            false => self.find_or_insert(path, enclosures),
        };
        self.guess = at + 1;
        let entry = &mut self.entries[at];
        entry.common.add(common);
        let Some(rare) = rare else { return Ok(()) };
        if entry.rare == NONE {
            entry.rare = self.rare.len() as u32;
            self.rare.push(RareValues::default());
        }
        self.rare[entry.rare as usize].add(rare)
    }

    #[inline(never)]
    fn find_or_insert(&mut self, path: PathId, enclosures: &Enclosures) -> usize {
        let Self { entries, by_key, .. } = self;
        let is_it = |&at: &u32| {
            entries[at as usize].path == path && entries[at as usize].enclosures == *enclosures
        };
        if let Some(&at) = by_key.find(FxBuildHasher.hash_one(path), is_it) {
            return at as usize;
        }
        let common = CommonValues::default();
        entries.push(Entry { common, path, enclosures: *enclosures, rare: NONE });
        self.index(self.entries.len() - 1);
        self.entries.len() - 1
    }

    fn index(&mut self, at: usize) {
        let hash = |&at: &u32| FxBuildHasher.hash_one(self.entries[at as usize].path);
        self.by_key.insert_unique(hash(&(at as u32)), at as u32, hash);
    }

    pub fn add_all(&mut self, other: &Self) -> Result<()> {
        other.iter().try_for_each(|(path, enclosures, common, rare)| {
            self.add(path, &enclosures, &common, rare)
        })
    }

    pub fn note_origin(&mut self, origin: u64) {
        if self.origins.len() < ORIGINS_KEPT {
            self.origins.push(origin);
        }
    }

    pub fn origins(&self) -> &[u64] {
        &self.origins
    }

    pub fn iter(&self) -> impl Iterator<Item = PathValues<'_>> {
        let rare = |entry: &Entry| self.rare.get(entry.rare as usize);
        self.entries.iter().map(move |it| (it.path, it.enclosures, it.common, rare(it)))
    }

    pub fn renumber(&mut self, new_ids: &[PathId]) {
        self.by_key.clear();
        for at in 0..self.entries.len() {
            self.entries[at].path = new_ids[self.entries[at].path as usize];
            self.index(at);
        }
    }

    /// An estimate, which allows for spare capacity.
    pub fn bytes_for(entries: usize) -> usize {
        entries * size_of::<Entry>() * 3 / 2 + table_bytes::<u32>(entries)
    }
}
