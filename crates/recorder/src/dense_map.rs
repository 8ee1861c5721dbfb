//! A map for keys that are inserted and removed repeatedly, such as frame addresses.
//!
//! A key keeps its slot while it has no value, so most changes cost only a lookup. Slots are contiguous,
//! in order of first use. Tasks tend to run in that order too, by which time their data has left the
//! processor's cache, so the next task's slot can be prefetched while the current task runs.

use hashbrown::HashMap;
use rustc_hash::FxBuildHasher;

use crate::table_bytes;

/// How many slots may be empty, besides two for each value.
const SPARE_SLOTS: usize = 256;

pub struct DenseMap<V> {
    /// Not the standard library's, whose lookups are not inlined.
    slots: HashMap<usize, usize, FxBuildHasher>,
    values: Vec<Option<V>>,
    /// The number of slots at which the empty ones are next dropped.
    most: usize,
}

impl<V> Default for DenseMap<V> {
    fn default() -> Self {
        Self { slots: HashMap::default(), values: Vec::new(), most: SPARE_SLOTS }
    }
}

impl<V> DenseMap<V> {
    /// The number of slots, which is the cost of iterating over the values.
    pub fn slots(&self) -> usize {
        self.values.len()
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&V> {
        self.values.get(*self.slots.get(&key)?)?.as_ref()
    }

    /// The key's slot. Also passes `fetch` the slot that is `ahead` positions further on.
    #[inline(always)]
    pub fn prefetching_slot(
        &mut self,
        key: usize,
        ahead: usize,
        fetch: impl FnOnce(&Option<V>),
    ) -> Option<&mut Option<V>> {
        let slot = *self.slots.get(&key)?;
        if let Some(later) = self.values.get(slot + ahead) {
            fetch(later);
        }
        self.values.get_mut(slot)
    }

    pub fn get_mut(&mut self, key: usize) -> Option<&mut V> {
        self.prefetching_slot(key, 0, |_| {})?.as_mut()
    }

    pub fn remove(&mut self, key: usize) -> Option<V> {
        self.prefetching_slot(key, 0, |_| {})?.take()
    }

    #[inline(always)]
    pub fn slot(&mut self, key: usize) -> &mut Option<V> {
        let slot = self.slots.get(&key).copied().unwrap_or_else(|| self.add_slot(key));
        &mut self.values[slot]
    }

    #[inline(always)]
    pub fn insert(&mut self, key: usize, value: V) -> Option<V> {
        self.slot(key).replace(value)
    }

    #[inline(never)]
    fn add_slot(&mut self, key: usize) -> usize {
        if self.values.len() >= self.most {
            self.shrink();
        }
        self.slots.insert(key, self.values.len());
        self.values.push(None);
        self.values.len() - 1
    }

    /// Drops the empty slots, if they are more than two thirds of all slots.
    pub fn shrink(&mut self) {
        let count = self.values().count();
        if 3 * count < self.values.len() {
            let Self { slots, mut values, .. } = std::mem::take(self);
            for (key, slot) in slots {
                if let Some(value) = values[slot].take() {
                    self.slots.insert(key, self.values.len());
                    self.values.push(Some(value));
                }
            }
        }
        self.most = 2 * self.values.len() + SPARE_SLOTS;
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &V)> {
        self.slots.iter().filter_map(|(&key, &slot)| Some((key, self.values[slot].as_ref()?)))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.values.iter().flatten()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.values.iter_mut().flatten()
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<[usize; 2]>(self.slots.capacity()) + self.values.capacity() * size_of::<V>()
    }
}
