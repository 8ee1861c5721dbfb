//! A map for keys that are inserted and removed repeatedly, such as frame addresses.
//!
//! A key keeps its slot while it has no value, so most changes cost only a lookup. Slots are contiguous,
//! in order of first use. Tasks tend to run in that order too, so the slot that is wanted is often the latest or the
//! next, which takes no hashing. By then its data has left the processor's cache, so it can be prefetched.

use hashbrown::HashMap;
use rustc_hash::FxBuildHasher;

use crate::table_bytes;

/// How many slots may be empty, besides two for each value.
const SPARE_SLOTS: usize = 256;

pub struct DenseMap<V> {
    /// Not the standard library's, whose lookups are not inlined.
    by_key: HashMap<usize, usize, FxBuildHasher>,
    slots: Vec<(usize, Option<V>)>,
    /// The slot that was last changed.
    latest: usize,
    /// The number of slots at which the empty ones are next dropped.
    most: usize,
}

impl<V> Default for DenseMap<V> {
    fn default() -> Self {
        Self { by_key: HashMap::default(), slots: Vec::new(), latest: 0, most: SPARE_SLOTS }
    }
}

impl<V> DenseMap<V> {
    /// The number of slots, which is the cost of iterating over the values.
    pub fn slots(&self) -> usize {
        self.slots.len()
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&V> {
        self.slots.get(*self.by_key.get(&key)?)?.1.as_ref()
    }

    #[inline(always)]
    fn find(&self, key: usize, guess: usize) -> Option<usize> {
        match self.slots.get(guess) {
            Some((found, _)) if *found == key => Some(guess),
            _ => self.by_key.get(&key).copied(),
        }
    }

    /// The key's slot. Also passes `fetch` the slot that is `ahead` positions further on.
    #[inline(always)]
    pub fn prefetching_slot(
        &mut self,
        key: usize,
        ahead: usize,
        fetch: impl FnOnce(&Option<V>),
    ) -> Option<&mut Option<V>> {
        self.latest = self.find(key, self.latest + 1)?;
        if let Some((_, later)) = self.slots.get(self.latest + ahead) {
            fetch(later);
        }
        Some(&mut self.slots[self.latest].1)
    }

    pub fn get_mut(&mut self, key: usize) -> Option<&mut V> {
        self.prefetching_slot(key, 0, |_| {})?.as_mut()
    }

    pub fn remove(&mut self, key: usize) -> Option<V> {
        self.prefetching_slot(key, 0, |_| {})?.take()
    }

    #[inline(always)]
    pub fn slot(&mut self, key: usize) -> &mut Option<V> {
        self.latest = self.find(key, self.latest).unwrap_or_else(|| self.add_slot(key));
        &mut self.slots[self.latest].1
    }

    #[inline(always)]
    pub fn insert(&mut self, key: usize, value: V) -> Option<V> {
        self.slot(key).replace(value)
    }

    #[inline(never)]
    fn add_slot(&mut self, key: usize) -> usize {
        if self.slots.len() >= self.most {
            self.shrink();
        }
        self.by_key.insert(key, self.slots.len());
        self.slots.push((key, None));
        self.slots.len() - 1
    }

    /// Drops the empty slots, if they are more than two thirds of all slots.
    pub fn shrink(&mut self) {
        if 3 * self.values().count() < self.slots.len() {
            self.slots.retain(|(_, value)| value.is_some());
            self.slots.shrink_to_fit();
            self.by_key = self.slots.iter().map(|(key, _)| *key).zip(0..).collect();
        }
        self.most = 2 * self.slots.len() + SPARE_SLOTS;
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &V)> {
        self.slots.iter().filter_map(|(key, value)| Some((*key, value.as_ref()?)))
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.slots.iter().flat_map(|(_, value)| value)
    }

    pub fn into_values(self) -> impl Iterator<Item = V> {
        self.slots.into_iter().flat_map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.slots.iter_mut().flat_map(|(_, value)| value)
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<[usize; 2]>(self.by_key.capacity())
            + self.slots.capacity() * size_of::<(usize, Option<V>)>()
    }
}
