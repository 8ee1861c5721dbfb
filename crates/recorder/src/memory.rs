//! Estimates of memory in use.

/// The memory behind a hash table of `T`: a control byte for each slot, and one slot in eight spare.
pub fn table_bytes<T>(capacity: usize) -> usize {
    capacity * (size_of::<T>() + 1) * 8 / 7
}
