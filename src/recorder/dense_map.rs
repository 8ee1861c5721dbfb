//! A map that keeps its values side by side, and gives a new one the place of the one last removed.
//!
//! Tasks tend to run in the order in which they began, and by then all that they need has left the
//! processor's cache. Here the next one's can be fetched while this one runs.

use rustc_hash::FxHashMap;

use super::table_bytes;

pub struct DenseMap<V> {
    places: FxHashMap<usize, usize>,
    values: Vec<Option<V>>,
    free: Vec<usize>,
}

impl<V> Default for DenseMap<V> {
    fn default() -> Self {
        Self { places: FxHashMap::default(), values: Vec::new(), free: Vec::new() }
    }
}

impl<V> DenseMap<V> {
    pub fn len(&self) -> usize {
        self.places.len()
    }

    #[inline(always)]
    pub fn has(&self, key: usize) -> bool {
        self.places.contains_key(&key)
    }

    pub fn get(&self, key: usize) -> Option<&V> {
        self.values[*self.places.get(&key)?].as_ref()
    }

    pub fn get_mut(&mut self, key: usize) -> Option<&mut V> {
        self.values[*self.places.get(&key)?].as_mut()
    }

    #[inline(always)]
    pub fn insert(&mut self, key: usize, value: V) -> Option<V> {
        let Self { places, values, free } = self;
        let new_place = || {
            free.pop().unwrap_or_else(|| {
                values.push(None);
                values.len() - 1
            })
        };
        let place = *places.entry(key).or_insert_with(new_place);
        values[place].replace(value)
    }

    #[inline(always)]
    pub fn remove(&mut self, key: usize) -> Option<V> {
        self.remove_in_turn(key, 0, |_| {})
    }

    /// Also shows `fetch` what is so many places further on.
    #[inline(always)]
    pub fn remove_in_turn(
        &mut self,
        key: usize,
        ahead: usize,
        fetch: impl FnOnce(&Option<V>),
    ) -> Option<V> {
        let place = self.places.remove(&key)?;
        self.values.get(place + ahead).map(fetch);
        self.free.push(place);
        self.values[place].take()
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

    pub fn shrink(&mut self) {
        if self.values.len() > 4 * self.len() {
            let Self { places, mut values, .. } = std::mem::take(self);
            for (key, place) in places {
                values[place].take().map(|value| self.insert(key, value));
            }
        }
    }

    pub fn heap_bytes(&self) -> usize {
        table_bytes::<[usize; 2]>(self.places.capacity())
            + self.values.capacity() * size_of::<V>()
            + self.free.capacity() * size_of::<usize>()
    }
}
