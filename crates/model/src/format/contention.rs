//! How the native file holds contention: in tables of its own, which each strand's rows refer to.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::values::{Numbers, bounded, entry};
use crate::error::{Error, Result};
use crate::text::Text;
use crate::{Blame, Cause, Contention, Function, FunctionKind, Party, Profile, Spot, Tag, Tally};

/// Cause, waiter, holder, time and count. The waiter is a spot's index plus one, the holder a party's.
pub type Row = Numbers<5>;

#[derive(Default, Serialize, Deserialize)]
pub struct StoredParties {
    /// Qualified name, file, first line, module, and whether it marks a fold.
    #[serde(deserialize_with = "bounded")]
    frames: Vec<(Text, Text, u32, Text, bool)>,
    #[serde(deserialize_with = "bounded")]
    spots: Vec<StoredSpot>,
    /// Thread name, tag and spot.
    #[serde(deserialize_with = "bounded")]
    holders: Vec<(Option<Text>, Option<Tag>, Option<u32>)>,
}

/// Frames, focus and line.
#[derive(Serialize, Deserialize)]
struct StoredSpot(#[serde(deserialize_with = "bounded")] Vec<u32>, u32, u32);

/// All that a profile's rows refer to, each once.
#[derive(Default)]
pub struct Parties {
    spots: IndexSet<Arc<Spot>, FxBuildHasher>,
    holders: IndexSet<Party, FxBuildHasher>,
}

impl Parties {
    /// In an order that does not depend on the profile's.
    pub fn of(profile: &Profile) -> Self {
        let mut all = Self::default();
        for (blame, _) in profile.strands.iter().flat_map(|(_, strand)| strand.contention.iter()) {
            let held_at = blame.holder.iter().flat_map(|holder| &holder.spot);
            all.spots.extend(blame.waiter.iter().chain(held_at).cloned());
            all.holders.extend(blame.holder.clone());
        }
        all.spots.sort_unstable();
        all.holders.sort_unstable();
        all
    }

    fn spot_index(&self, spot: &Option<Arc<Spot>>) -> Option<u32> {
        Some(self.spots.get_index_of(spot.as_ref()?)? as u32)
    }

    pub fn stored(&self) -> Option<StoredParties> {
        let mut frames: IndexSet<&Function, FxBuildHasher> = IndexSet::default();
        let spots = self.spots.iter().map(|spot| {
            let path = spot.path().iter().map(|it| frames.insert_full(it).0 as u32).collect();
            StoredSpot(path, spot.focus() as u32, spot.line().unwrap_or(0))
        });
        let spots: Vec<_> = spots.collect();
        let frame = |it: &Function| {
            let is_fold = it.kind == FunctionKind::Overflow;
            (it.qualname.clone(), it.file.clone(), it.line, it.module.clone(), is_fold)
        };
        let holder =
            |it: &Party| (it.thread_name.clone(), it.tag.clone(), self.spot_index(&it.spot));
        let holders: Vec<_> = self.holders.iter().map(holder).collect();
        let frames = frames.into_iter().map(frame).collect();
        (spots.len() + holders.len() > 0).then_some(StoredParties { frames, spots, holders })
    }

    pub fn rows(&self, contention: &Contention) -> Vec<Row> {
        let row = |(blame, Tally { time, count }): (&Blame, Tally)| {
            let waiter = self.spot_index(&blame.waiter).map_or(0, |at| u64::from(at) + 1);
            let holder = blame.holder.as_ref().and_then(|it| self.holders.get_index_of(it));
            [blame.cause as u64, waiter, holder.map_or(0, |at| at as u64 + 1), time, count]
        };
        contention.iter().map(row).collect::<BTreeSet<_>>().into_iter().map(Numbers).collect()
    }
}

/// The same, read back.
pub struct LoadedParties {
    spots: Vec<Arc<Spot>>,
    holders: Vec<Party>,
}

impl LoadedParties {
    pub fn new(stored: StoredParties) -> Result<Self> {
        let frame = |(qualname, file, line, module, is_fold)| {
            let kind = if is_fold { FunctionKind::Overflow } else { FunctionKind::Python };
            Arc::new(Function { kind, file, line, qualname, module, ..Function::default() })
        };
        let frames: Vec<_> = stored.frames.into_iter().map(frame).collect();
        let spot = |StoredSpot(path, focus, line)| {
            let path = path.into_iter().map(|at| entry(&frames, at, "frame").cloned());
            let spot = Spot::new(path.collect::<Result<_>>()?, focus as usize, line);
            spot.map(Arc::new).ok_or_else(|| Error::damaged("a spot's focus is not in its path"))
        };
        let spots: Vec<_> = stored.spots.into_iter().map(spot).collect::<Result<_>>()?;
        let holder = |(thread_name, tag, spot): (_, _, Option<u32>)| {
            let spot = spot.map(|at| entry(&spots, at, "spot").cloned()).transpose()?;
            Ok(Party { thread_name, tag, spot })
        };
        let holders = stored.holders.into_iter().map(holder).collect::<Result<_>>()?;
        Ok(Self { spots, holders })
    }

    pub fn contention(&self, rows: &[Row]) -> Result<Contention> {
        let mut contention = Contention::default();
        for &Numbers([cause, waiter, holder, time, count]) in rows {
            let waiter = waiter.checked_sub(1).map(|at| entry(&self.spots, at, "spot").cloned());
            let holder =
                holder.checked_sub(1).map(|at| entry(&self.holders, at, "holder").cloned());
            let (cause, waiter) = (*entry(&Cause::HELD, cause, "cause")?, waiter.transpose()?);
            contention
                .add(Blame { cause, waiter, holder: holder.transpose()? }, Tally { time, count });
        }
        Ok(contention)
    }
}
