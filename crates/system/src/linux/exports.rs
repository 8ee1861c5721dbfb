//! The symbols that an object in another process exports. They are read from its memory, since the
//! file may have been replaced, or be out of our reach.

use std::io;
use std::ops::Range;

use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{Dyn, Sym};
use object::{NativeEndian, Pod, pod};

use super::memory::Memory;
use super::process::Mapping;

pub struct Exports {
    /// What the loader has added to the object's addresses.
    bias: usize,
    symbols: Vec<Sym64<NativeEndian>>,
    names: Vec<u8>,
}

fn array<T: Pod>(memory: Memory, address: usize, count: usize) -> Option<Vec<T>> {
    let bytes = memory.bytes(address, count.checked_mul(size_of::<T>())?)?;
    pod::slice_from_all_bytes(&bytes).ok().map(<[T]>::to_vec)
}

/// The number of symbols, which a GNU hash table has only as the end of its last chain.
fn count_by_gnu_hash(memory: Memory, table: usize) -> Option<usize> {
    let [buckets, first_hashed, filter_words] =
        array::<u32>(memory, table, 3)?.first_chunk()?.map(|it| it as usize);
    let buckets_at = table + 16 + 8 * filter_words;
    let last_chain = array::<u32>(memory, buckets_at, buckets)?.into_iter().max()? as usize;
    let chain_at =
        |symbol: usize| Some(buckets_at + 4 * (buckets + symbol.checked_sub(first_hashed)?));
    for symbol in last_chain.. {
        if u32::from_ne_bytes(memory.array(chain_at(symbol)?)?) & 1 == 1 {
            return Some(symbol + 1);
        }
    }
    None
}

impl Exports {
    /// `mapping` is of the start of a file. `None` if that exports nothing.
    pub fn of(memory: Memory, mapping: &Mapping) -> io::Result<Option<Self>> {
        memory.read(mapping.addresses.start, &mut [0])?;
        Ok(Self::read(memory, mapping.addresses.start))
    }

    fn read(memory: Memory, start: usize) -> Option<Self> {
        let (order, header) = (NativeEndian, array::<FileHeader64<_>>(memory, start, 1)?[0]);
        if header.e_ident.magic != elf::ELFMAG {
            return None;
        }
        let (offset, count) = (header.e_phoff.get(order), header.e_phnum.get(order));
        let segments: Vec<ProgramHeader64<_>> =
            array(memory, start + offset as usize, count.into())?;
        let segment = |kind| segments.iter().find(|it| it.p_type.get(order) == kind);
        let (first, dynamic) = (segment(elf::PT_LOAD)?, segment(elf::PT_DYNAMIC)?);
        let bias = start.wrapping_sub((first.p_vaddr.get(order) - first.p_offset.get(order)) as _);
        let count = dynamic.p_memsz.get(order) as usize / size_of::<Dyn64<NativeEndian>>();
        let entries: Vec<Dyn64<_>> =
            array(memory, bias + dynamic.p_vaddr.get(order) as usize, count)?;
        let value =
            |tag| Some(entries.iter().find(|it| it.d_tag(order) == tag)?.d_val(order) as usize);
        // glibc adds the bias to these in place, and other loaders do not.
        let address = |tag| value(tag).map(|it| if it < start { it + bias } else { it });
        let count = match address(elf::DT_HASH) {
            Some(table) => array::<u32>(memory, table, 2)?[1] as usize,
            None => count_by_gnu_hash(memory, address(elf::DT_GNU_HASH)?)?,
        };
        let symbols = array(memory, address(elf::DT_SYMTAB)?, count)?;
        let names = memory.bytes(address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?)?;
        Some(Self { bias, symbols, names })
    }

    pub fn find(&self, name: &str) -> Option<Range<usize>> {
        let is_it = |symbol: &&Sym64<NativeEndian>| {
            let rest = self.names.get(symbol.st_name(NativeEndian) as usize..).unwrap_or_default();
            !symbol.is_undefined(NativeEndian)
                && rest.strip_prefix(name.as_bytes()).is_some_and(|it| it.starts_with(&[0]))
        };
        let symbol = self.symbols.iter().find(is_it)?;
        let start = self.bias.wrapping_add(symbol.st_value(NativeEndian) as usize);
        Some(start..start.saturating_add(symbol.st_size(NativeEndian) as usize))
    }
}
