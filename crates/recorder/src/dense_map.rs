//! A map for keys that come and go again and again, as the addresses of frames do.
//!
//! A key keeps its place while it has no value, so most changes cost only a lookup. Places are side by
//! side in order of first use. Tasks tend to run in that order too, and by then all that they need has
//! left the processor's cache, so the next one's can be fetched while this one runs.

use hashbrown::HashMap;
use rustc_hash::FxBuildHasher;

use crate::table_bytes;

/// So many places may be empty, besides two for each value.
const SPARE_SLOTS: usize = 256;

pub struct DenseMap<V> {
    /// Not the standard library's, whose lookups are not inlined.
    slots: HashMap<usize, usize, FxBuildHasher>,
    values: Vec<Option<V>>,
    /// How many places there may be before the empty ones are next dropped.
    most: usize,
}

impl<V> Default for DenseMap<V> {
    fn default() -> Self {
        Self { slots: HashMap::default(), values: Vec::new(), most: SPARE_SLOTS }
    }
}

impl<V> DenseMap<V> {
    /// What a visit to all values costs.
    pub fn slots(&self) -> usize {
        self.values.len()
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&V> {
        self.values.get(*self.slots.get(&key)?)?.as_ref()
    }

    /// Also shows `fetch` what is so many slots further on.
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

    /// Drops the empty places, if they are most of them.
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
