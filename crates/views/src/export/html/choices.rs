//! The threads, tags and processes that a reader can choose among.

use rustc_hash::FxHashMap;
use serde_json::{Value as Json, json};
use yrs_model::{GroupKey, Grouping, PartitionKey, Profile};

use crate::units::plural;

/// The most threads, tags or processes that are listed. The rest share one entry.
const MOST_CHOICES: usize = 200;
const KINDS: [(Grouping, &str); 3] =
    [(Grouping::Thread, "thread"), (Grouping::Tag, "tag"), (Grouping::Process, "process")];

/// A partition's indices in the lists of threads, tags and processes.
pub type Choice = [Option<usize>; 3];

pub struct Choices {
    titles: [Vec<String>; 3],
    places: FxHashMap<GroupKey, usize>,
}

impl Choices {
    pub fn new(profile: &Profile) -> Self {
        let mut places = FxHashMap::default();
        let titles = KINDS.map(|(grouping, noun)| {
            let keys: Vec<_> = profile.groups(grouping).into_iter().map(|it| it.key).collect();
            let mut uses: FxHashMap<String, usize> = FxHashMap::default();
            for key in &keys {
                *uses.entry(profile.group_title(key)).or_default() += 1;
            }
            let title = |key: &GroupKey| match (key, profile.group_title(key)) {
                (GroupKey::Thread(index), title) if uses[&title] > 1 => {
                    profile.numbered_context_title(*index)
                }
                (_, title) => title,
            };
            let mut titles: Vec<_> = keys.iter().take(MOST_CHOICES).map(title).collect();
            if let more @ 1.. = keys.len().saturating_sub(MOST_CHOICES) {
                titles.push(format!("[{}]", plural(more, &format!("other {noun}"))));
            }
            places.extend(keys.into_iter().zip((0..).map(|at: usize| at.min(MOST_CHOICES))));
            titles
        });
        Self { titles, places }
    }

    pub fn titles(&self) -> Json {
        KINDS.iter().zip(&self.titles).map(|((_, noun), titles)| (*noun, json!(titles))).collect()
    }

    pub fn thread(&self, context: u32) -> Option<(usize, &str)> {
        let place = *self.places.get(&GroupKey::Thread(context))?;
        Some((place, &self.titles[0][place]))
    }

    pub fn of(&self, key: &PartitionKey) -> Choice {
        let Some(context) = key.context else { return [None; 3] };
        [GroupKey::Thread(context), GroupKey::Tag(key.tag.clone()), GroupKey::Process(key.session)]
            .map(|it| self.places.get(&it).copied())
    }
}
