//! Flame graphs as SVG: of one profile, and of the change between two.

mod picture;

use std::io::Write;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};
use yrs_model::{CallTree, Function, FunctionKind, NONE, Profile, Result, TreeNode, Weight};

use super::palette::{self, AWAITING, PARTS};
use super::stacks::{self, shortened, weight_title};
use crate::analysis::diff::Matcher;
use crate::units::duration;
use crate::usage;
use picture::{Frame, Picture};

/// From much less time, through about the same, to much more.
const CHANGES: [(&str, &str); 5] = [
    ("under half", "#6fa8e8"),
    ("less", "#b9d3f2"),
    ("within 10%", "#dcdfe4"),
    ("more", "#f6bdb8"),
    ("over double", "#f07f78"),
];
const NOT_COMPARED: (&str, &str) = ("not compared", "#f3f0e6");
const AFTER: (&str, &str) = ("stripe: the part that is left", "#344054");

fn tree_of(profile: &Profile) -> Result<CallTree> {
    let tree = profile.call_tree()?;
    Ok(stacks::cut(profile, &tree).unwrap_or(tree))
}

fn names(function: &Function) -> (String, String) {
    // A left-to-right mark keeps the figure after a right-to-left name from being drawn as a part of it.
    let marked = |text: String| if text.is_ascii() { text } else { text + "\u{200e}" };
    (marked(shortened(function.title())), marked(shortened(function.location())))
}

fn require_time(total: u128, weight: Weight) -> Result<()> {
    if total == 0 {
        return Err(usage(format!("the profile has no {} time to draw", weight.name())));
    }
    Ok(())
}

/// Turns each node's own values into totals that include its callees. Parents must precede children.
fn accumulate<const N: usize>(values: &mut [[u128; N]], parent_of: impl Fn(usize) -> u32) {
    for at in (0..values.len()).rev() {
        let own = values[at];
        if let Some(sums) = values.get_mut(parent_of(at) as usize) {
            for (sum, value) in sums.iter_mut().zip(own) {
                *sum += value;
            }
        }
    }
}

/// Whether `weight` includes the time of `PARTS[part]`.
fn is_in(weight: Weight, part: usize) -> bool {
    let is_computing = ["cpu", "gc"].contains(&PARTS[part].name);
    match weight {
        Weight::Wall | Weight::Latency => true,
        Weight::Cpu => is_computing,
        Weight::Wait => !is_computing,
        _ => PARTS[part].name == weight.name(),
    }
}

/// Each node's own time by part, with its idle waiting apart.
fn own_parts(profile: &Profile, tree: &CallTree) -> Result<Vec<[u128; PARTS.len()]>> {
    let mut parts: Vec<_> = tree.nodes.iter().map(|it| palette::split(&it.totals)).collect();
    let key = |parent, it: &TreeNode| (parent, it.function, it.is_spawned);
    let places: FxHashMap<_, u32> =
        tree.nodes.iter().map(|it| key(it.parent, it)).zip(0..).collect();
    let mut placed: Vec<Option<u32>> = Vec::new();
    for node in tree_of(&profile.less_idle())?.nodes {
        let parent = placed.get(node.parent as usize).copied().unwrap_or(Some(NONE));
        let place = parent.and_then(|it| places.get(&key(it, &node)).copied());
        if let Some(own) = place.map(|at| &mut parts[at as usize]) {
            let whole: u128 = own.iter().sum();
            *own = palette::split(&node.totals);
            own[palette::IDLE] = whole.saturating_sub(own.iter().sum());
        }
        placed.push(place);
    }
    Ok(parts)
}

pub fn write(profile: &Profile, weight: Weight, out: &mut dyn Write) -> Result<()> {
    let (tree, functions) = (tree_of(profile)?, stacks::frames(profile));
    let total = tree.total(weight);
    require_time(total, weight)?;
    let mut widths: Vec<_> = tree.nodes.iter().map(|it| [weight.own(&it.totals)]).collect();
    // A single cause is drawn whole, idle or not.
    let mut parts = match weight {
        Weight::Wall | Weight::Wait => own_parts(profile, &tree)?,
        _ => tree.nodes.iter().map(|it| palette::split(&it.totals)).collect(),
    };
    for (node, own) in tree.nodes.iter().zip(&mut parts) {
        if functions[node.function as usize].kind == FunctionKind::Awaiting {
            own.swap(AWAITING, palette::UNSPLIT);
        }
        *own = std::array::from_fn(|at| if is_in(weight, at) { own[at] } else { 0 });
    }
    let used = (0..PARTS.len()).filter(|&at| parts.iter().any(|own| own[at] > 0));
    let legend = used.map(|at| (PARTS[at].label, PARTS[at].color)).collect();
    accumulate(&mut parts, |at| tree.nodes[at].parent);
    accumulate(&mut widths, |at| tree.nodes[at].parent);
    let frame = |at: usize| {
        let ([width], function) = (widths[at], &functions[tree.nodes[at].function as usize]);
        let (name, place) = names(function);
        let own = PARTS.iter().zip(parts[at]).filter(|(_, time)| *time > 0);
        let each = own.clone().map(|(part, time)| format!("{} {}", part.label, duration(time)));
        let (time, share) = (duration(width), width as f64 * 100.0 / total as f64);
        let main = own.clone().max_by_key(|(_, time)| *time).map(|(part, _)| part);
        // Nearly all latency is awaiting, which has frames of its own, so other frames get a neutral colour.
        let is_caller = weight == Weight::Latency && function.kind != FunctionKind::Awaiting;
        let each = each.collect::<Vec<_>>().join(", ");
        Frame {
            tooltip: format!("{name} ({place})\n{time}, {share:.1}%\n{each}"),
            label: format!("{name}  {time}"),
            color: main.filter(|_| !is_caller).unwrap_or(&PARTS[palette::UNSPLIT]).color,
            stripe: own.map(|(part, time)| (part.color, time as f64 / width as f64)).collect(),
        }
    };
    let gaps = profile.gaps.describe().into_iter().map(|it| format!("Incomplete: {it}"));
    let picture = Picture {
        title: profile.title(),
        subtitle: format!("{}: {}", weight_title(profile, weight), duration(total)),
        notes: gaps.chain(profile.origin_caveats()).collect(),
        legend,
        nodes: tree.nodes.iter().map(|it| it.parent).zip(widths.concat()).collect(),
    };
    Ok(picture.draw(frame, out)?)
}

fn change(base: u128, head: u128) -> String {
    let how = match (base, head) {
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.0}%", (head as f64 / base as f64 - 1.0) * 100.0),
    };
    format!("{} \u{2192} {} ({how})", duration(base), duration(head))
}

/// A call's own width is the greater of before and after, so that removed work still shows.
pub fn write_differential(
    base: &Arc<Profile>,
    head: &Arc<Profile>,
    weight: Weight,
    out: &mut dyn Write,
) -> Result<()> {
    let matcher = Matcher::new(base, head);
    let mut partial = base.partial_functions();
    partial.add(&head.partial_functions());
    // By key, since a function may be on another line on the other side.
    let partial_keys: FxHashSet<_> = partial.iter().map(|it| matcher.key(&it)).collect();
    let (mut functions, mut paths) = (IndexMap::new(), IndexMap::<(u32, usize), [u128; 3]>::new());
    for (side, profile) in [(1, head), (0, base)] {
        let profile = &weight.source(profile)?;
        let shared = |function: &Function| {
            let entry = functions.entry(matcher.key(function));
            let (id, is_partial) = (entry.index(), partial_keys.contains(entry.key()));
            entry.or_insert_with(|| (names(function), is_partial));
            (id, is_partial)
        };
        let (ids, mut placed): (Vec<_>, Vec<u32>) =
            (stacks::frames(profile).iter().map(shared).collect(), Vec::new());
        for node in tree_of(profile)?.nodes {
            let parent = placed.get(node.parent as usize).copied().unwrap_or(NONE);
            let (id, is_partial) = ids[node.function as usize];
            let entry = paths.entry((parent, id));
            // Light mode moves a hidden function's callees to its caller, so do so on both sides.
            placed.push(if is_partial { parent } else { entry.index() as u32 });
            let times = entry.or_default();
            times[side] += weight.own(&node.totals);
            times[2] = times[0].max(times[1]);
        }
    }
    let (keys, mut times): (Vec<_>, Vec<_>) = paths.into_iter().unzip();
    let [before, after] = [0, 1].map(|side| times.iter().map(|it| it[side]).sum::<u128>());
    require_time(before + after, weight)?;
    accumulate(&mut times, |at| keys[at].0);
    let frame = |at: usize| {
        let ([base, head, width], ((name, place), is_partial)) =
            (times[at], &functions[keys[at].1]);
        if *is_partial {
            let label = format!("{name} [partial]  not compared");
            let tooltip = format!("{name} ({place})\nlight mode stopped timing it");
            return Frame { label, tooltip, color: NOT_COMPARED.1, stripe: Vec::new() };
        }
        let grade =
            [0.5, 0.9, 1.1, 2.0].iter().filter(|&&it| head as f64 > base as f64 * it).count();
        Frame {
            tooltip: format!("{name} ({place})\n{}", change(base, head)),
            label: format!("{name}  {}", change(base, head)),
            color: CHANGES[grade].1,
            stripe: vec![(AFTER.1, head as f64 / width as f64)],
        }
    };
    let not_compared = (!partial.is_empty()).then_some(NOT_COMPARED);
    let gaps = [base.gaps.describe(), head.gaps.describe()].concat();
    let picture = Picture {
        title: head.title(),
        subtitle: format!("change in {}: {}", weight_title(head, weight), change(before, after)),
        notes: gaps.iter().map(|it| format!("Incomplete: {it}")).collect(),
        legend: CHANGES.into_iter().chain([AFTER]).chain(not_compared).collect(),
        nodes: keys.iter().zip(&times).map(|(key, times)| (key.0, times[2])).collect(),
    };
    Ok(picture.draw(frame, out)?)
}
