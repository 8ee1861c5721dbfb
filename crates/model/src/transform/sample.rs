//! What a budget has left out of a profile.

use std::sync::Arc;

use crate::{
    FxIndexMap, Kinds, Level, Measure, Partition, Profile, Result, Session, Tag, Text, Totals,
};

const MARK: &[u8] = b" [sampled]";

impl Profile {
    pub fn is_sampled(&self) -> bool {
        self.sessions.iter().any(|it| it.is_sampled)
    }

    /// The counts and elapsed times of each tag's blocks.
    pub fn block_totals(&self) -> FxIndexMap<&Tag, Totals> {
        let mut by_tag = FxIndexMap::<_, Totals>::default();
        for (key, partition) in &self.partitions {
            if let Some(tag) = &key.tag {
                by_tag.entry(tag).or_default().add_record(&partition.values, Level::Outermost);
            }
        }
        by_tag
    }

    /// How many blocks were recorded, and how many there were. `None` if all were.
    pub fn sample_size(&self) -> Option<(u128, u128)> {
        let mut all = Totals::default();
        self.block_totals().values().for_each(|it| all.add(it));
        (all[Measure::Unrecorded] > 0).then(|| (all.recorded_blocks(), all[Measure::Blocks]))
    }

    /// Only the threads' times and the tags' blocks, as if a budget had recorded none of those.
    pub fn without_calls(&self) -> Result<Self> {
        use Measure::*;
        let whole_figures = |partition: &Partition| {
            let (mut values, block_durations) =
                (partition.values, partition.block_durations.clone());
            values[Unrecorded] = values[Blocks];
            values[UnrecordedTime] = values[Elapsed];
            if values[Blocks] > 0 {
                let kept = [Blocks, Elapsed, MaxBlock, Unrecorded, UnrecordedTime];
                let others = Measure::kept_for(Kinds::THREADS).filter(|it| !kept.contains(it));
                others.for_each(|it| values[it] = 0);
            }
            Partition { values, block_durations, ..Partition::default() }
        };
        let partitions = self.partitions.iter().map(|(key, it)| (key.clone(), whole_figures(it)));
        let mut rest = self.with_partitions(partitions.collect())?;
        rest.sessions.iter_mut().for_each(|it| it.is_sampled = true);
        Ok(rest)
    }

    /// Appends ` [sampled]` to every function's name, for formats that have counts and no field for this.
    pub fn with_sampled_in_names(self: Arc<Self>) -> Arc<Self> {
        if !self.is_sampled() {
            return self;
        }
        let mut named = Arc::unwrap_or_clone(self);
        for function in &mut named.functions {
            function.qualname = Text::join(&[function.qualname.as_bytes(), MARK]);
        }
        named.into()
    }

    /// Undoes [`Self::with_sampled_in_names`], after reading such a format.
    pub(crate) fn find_sampled_in_names(&mut self) {
        let mut is_sampled = false;
        for function in &mut self.functions {
            if let Some(name) = function.qualname.as_bytes().strip_suffix(MARK) {
                (function.qualname, is_sampled) = (Text::new(name), true);
            }
        }
        if is_sampled {
            self.sessions.iter_mut().for_each(|it| it.is_sampled = true);
            self.gaps.note(Session::SAMPLE_NOTE);
        }
    }
}
