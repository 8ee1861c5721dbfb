//! Latency graphs with library frames folded, of a route's requests and of each slow one.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};
use yrs_model::format::open_slow;
use yrs_model::{Disposition, Measure, Profile, Result, Slow, Tag, sum_of_roots};

use super::functions::Functions;

/// A frame with under 1/N of a graph's time is left to its caller.
const NARROWEST: u128 = 1_000;
const MOST_SLOW_REQUESTS: usize = 3_000;

/// `None` if the profile has no latency.
pub fn latency(profile: &Profile, functions: &mut Functions) -> Option<Json> {
    let latency = profile.as_latency().ok()?;
    let mut names = latency.functions.clone();
    let tree = latency.call_tree().ok()?.folded(&mut names);
    let least = sum_of_roots(&tree.nodes)[Measure::OnStack] / NARROWEST;
    let tree = tree.rebuild(|node, _| match node.totals[Measure::OnStack] > least {
        true => Disposition::Keep(node.function),
        false => Disposition::Splice,
    });
    let nodes = || tree.nodes.iter();
    (!tree.nodes.is_empty()).then(|| json!({
        "parents": nodes().map(|it| it.parent as i32).collect::<Vec<_>>(),
        "frames": nodes().map(|it| functions.id(&names[it.function as usize])).collect::<Vec<_>>(),
        "times": nodes().map(|it| it.totals[Measure::OnStack] as f64).collect::<Vec<_>>(),
    }))
}

/// The slow requests that the page holds. Each is in several selections, and is stored once.
pub struct SlowRequests<'a> {
    profile: &'a Profile,
    /// By tag, start and length.
    kept: IndexMap<(Tag, u64, u64), Json>,
}

impl<'a> SlowRequests<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self { profile, kept: IndexMap::new() }
    }

    /// `None` once the page holds as many as it can.
    pub fn index(
        &mut self,
        tag: &Tag,
        slow: &Slow,
        functions: &mut Functions,
    ) -> Result<Option<usize>> {
        let key = (tag.clone(), slow.began_ns, slow.elapsed);
        if !self.kept.contains_key(&key) && self.kept.len() < MOST_SLOW_REQUESTS {
            let start = self.profile.sessions.iter().map(|it| it.started_ns).min().unwrap_or(0);
            let request = json!({
                "tag": tag.to_string(),
                "took": slow.elapsed,
                "began": slow.began_ns.saturating_sub(start),
                "graph": latency(&open_slow(self.profile, slow)?, functions),
            });
            self.kept.insert(key.clone(), request);
        }
        Ok(self.kept.get_index_of(&key))
    }

    pub fn into_json(self) -> Json {
        self.kept.into_values().collect()
    }
}
