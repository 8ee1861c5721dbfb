//! A map that forgets its older half as its newer half fills.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::table_bytes;

pub struct Generations<K, V> {
    newer: FxHashMap<K, V>,
    older: FxHashMap<K, V>,
    /// What the values of the newer half take on the heap, and those of the older.
    bytes: [usize; 2],
}

impl<K, V> Default for Generations<K, V> {
    fn default() -> Self {
        Self { newer: Default::default(), older: Default::default(), bytes: [0; 2] }
    }
}

impl<K: Hash + Eq, V> Generations<K, V> {
    /// For each half, however many entries it may have.
    const MOST_BYTES: usize = 8 << 20;

    /// `value` takes `bytes` on the heap. The latest `least_kept` entries stay, unless they take too much.
    pub fn insert(&mut self, key: K, value: V, bytes: usize, least_kept: usize) {
        if self.newer.len() >= least_kept || self.bytes[0] > Self::MOST_BYTES {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
            self.bytes = [0, self.bytes[0]];
        }
        self.bytes[0] += bytes;
        self.newer.insert(key, value);
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    pub fn remove(&mut self, key: &K) {
        self.newer.remove(key);
        self.older.remove(key);
    }

    pub fn heap_bytes(&self) -> usize {
        let entries = self.newer.capacity() + self.older.capacity();
        table_bytes::<(K, V)>(entries) + self.bytes[0] + self.bytes[1]
    }
}
