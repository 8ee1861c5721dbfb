//! A map for keys that come and go again and again, as the addresses of frames do.
//!
//! A key keeps its place while it has no value, so most changes cost only a lookup. Places are side by
//! side in order of first use. Tasks tend to run in that order too, and by then all that they need has
//! left the processor's cache, so the next one's can be fetched while this one runs.

use hashbrown::HashMap;
use rustc_hash::FxBuildHasher;

use crate::table_bytes;

/// So many places may be empty, besides two for each value.
const SPARE_PLACES: usize = 256;

pub struct DenseMap<V> {
    /// Not the standard library's, whose lookups are not inlined.
    places: HashMap<usize, usize, FxBuildHasher>,
    values: Vec<Option<V>>,
    /// How many places there may be before the empty ones are next dropped.
    most: usize,
}

impl<V> Default for DenseMap<V> {
    fn default() -> Self {
        Self { places: HashMap::default(), values: Vec::new(), most: SPARE_PLACES }
    }
}

impl<V> DenseMap<V> {
    /// What a visit to all values costs.
    pub fn places(&self) -> usize {
        self.values.len()
    }

    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&V> {
        self.values.get(*self.places.get(&key)?)?.as_ref()
    }

    /// Also shows `fetch` what is so many places further on.
    #[inline(always)]
    pub fn place_in_turn(
        &mut self,
        key: usize,
        ahead: usize,
        fetch: impl FnOnce(&Option<V>),
    ) -> Option<&mut Option<V>> {
        let place = *self.places.get(&key)?;
        if let Some(later) = self.values.get(place + ahead) {
            fetch(later);
        }
        self.values.get_mut(place)
    }

    pub fn get_mut(&mut self, key: usize) -> Option<&mut V> {
        self.place_in_turn(key, 0, |_| {})?.as_mut()
    }

    pub fn remove(&mut self, key: usize) -> Option<V> {
        self.place_in_turn(key, 0, |_| {})?.take()
    }

    #[inline(always)]
    pub fn place(&mut self, key: usize) -> &mut Option<V> {
        let place = self.places.get(&key).copied().unwrap_or_else(|| self.add_place(key));
        &mut self.values[place]
    }

    #[inline(always)]
    pub fn insert(&mut self, key: usize, value: V) -> Option<V> {
        self.place(key).replace(value)
    }

    #[inline(never)]
    fn add_place(&mut self, key: usize) -> usize {
        if self.values.len() >= self.most {
            self.shrink();
        }
        self.places.insert(key, self.values.len());
        self.values.push(None);
        self.values.len() - 1
    }

    /// Drops the empty places, if they are most of them.
    pub fn shrink(&mut self) {
        let count = self.values().count();
        if 3 * count < self.values.len() {
            let Self { places, mut values, .. } = std::mem::take(self);
            for (key, place) in places {
                if let Some(value) = values[place].take() {
                    self.places.insert(key, self.values.len());
                    self.values.push(Some(value));
                }
            }
        }
        self.most = 2 * self.values.len() + SPARE_PLACES;
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &V)> {
        self.places.iter().filter_map(|(&key, &place)| Some((key, self.values[place].as_ref()?)))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.values.iter().flatten()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.values.iter_mut().flatten()
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<[usize; 2]>(self.places.capacity()) + self.values.capacity() * size_of::<V>()
    }
}
