//! Collapsed stacks, and the flame graphs that inferno draws from them. Weights are nanoseconds.

use std::io::Write;
use std::sync::Arc;

use indexmap::IndexMap;
use inferno::flamegraph::color::{Color, PaletteMap};
use inferno::flamegraph::{self, Options};
use rustc_hash::FxHashMap;

use super::stacks::{self, weight_title};
use crate::error::{Error, Result};
use crate::profile::diff::Matcher;
use crate::profile::tree::{CallTree, Fate, Weight};
use crate::profile::{Function, FunctionId, Profile};

/// In a picture, a frame narrower than this share of the whole is drawn as part of its caller.
const NARROWEST: u128 = 20_000;
/// All the stacks are spelled out in memory. Past this, wider frames are drawn that way too.
const MOST_BYTES: usize = 128 << 20;
const AWAITING: (&str, Color) = ("[await] (suspended)", Color { r: 150, g: 190, b: 240 });

/// A semicolon would split the frame, and a leading `#` would make the line a comment. The closing
/// parenthesis keeps a name that ends in digits from being read as a weight.
fn title(function: &Function) -> String {
    let (name, location) = (shortened(function.title()), shortened(function.location()));
    let title = format!("{name} ({location})").replace(';', "\\x3b");
    title.trim_start().strip_prefix('#').map_or(title.clone(), |rest| format!("\\x23{rest}"))
}

/// A name is repeated for each stack that it is in.
fn shortened(text: String) -> String {
    const LONGEST: usize = 200;
    let characters: Vec<char> = text.chars().collect();
    match characters.len().checked_sub(LONGEST + 1) {
        None => text,
        Some(_) => {
            let end = &characters[characters.len() - LONGEST / 2..];
            characters[..LONGEST / 2].iter().chain(&['.'; 3]).chain(end).collect()
        }
    }
}

fn collapse(
    profile: &Profile,
    tree: &CallTree,
    titles: &[String],
    weight: Weight,
    mut emit: impl FnMut(String, u128) -> std::io::Result<()>,
) -> Result<()> {
    let line = |stack: &[FunctionId]| {
        stack.iter().map(|&id| &*titles[id as usize]).collect::<Vec<_>>().join(";")
    };
    Ok(stacks::for_each(profile, tree, |stack, totals| match weight.own(totals) {
        0 => Ok(()),
        own => emit(line(stack), own),
    })?)
}

fn titles(profile: &Profile) -> Vec<String> {
    stacks::frames(profile).iter().map(title).collect()
}

pub fn write_collapsed(profile: &Profile, weight: Weight, out: &mut dyn Write) -> Result<()> {
    collapse(profile, &profile.call_tree()?, &titles(profile), weight, |stack, own| {
        writeln!(out, "{stack} {own}")
    })
}

fn visible_tree(profile: &Profile, weight: Weight) -> Result<CallTree> {
    let tree = profile.call_tree()?;
    // A small tree keeps every frame, for zooming in on.
    let (total, titles) = (tree.total(weight), titles(profile));
    let mut least = if tree.nodes.len() as u128 > NARROWEST / 10 { total / NARROWEST } else { 0 };
    loop {
        let visible = tree.rebuild(|node, _| match weight.total(&node.totals) < least {
            true => Fate::Splice,
            false => Fate::Keep(node.function),
        });
        let mut bytes = 0;
        stacks::for_each(profile, &visible, |stack, totals| {
            let drawn = stack.iter().filter(|_| weight.own(totals) > 0);
            bytes += drawn.map(|&id| titles[id as usize].len()).sum::<usize>();
            Ok(())
        })?;
        if bytes <= MOST_BYTES {
            return Ok(visible);
        }
        least = (least * 2).max(total / NARROWEST).max(1);
    }
}

pub fn write_svg(profile: &Profile, weight: Weight, out: &mut dyn Write) -> Result<()> {
    let mut lines = Vec::new();
    collapse(profile, &visible_tree(profile, weight)?, &titles(profile), weight, |stack, own| {
        lines.push(format!("{stack} {own}"));
        Ok(())
    })?;
    draw(&lines, weight_title(profile, weight), &profile.gaps.describe(), weight, out)
}

/// Widths are the head's. Red frames have gained own time, and blue ones have lost it.
pub fn write_differential(
    base: &Arc<Profile>,
    head: &Arc<Profile>,
    weight: Weight,
    out: &mut dyn Write,
) -> Result<()> {
    let matcher = Matcher::new(base, head);
    let mut partial = base.partial_functions();
    partial.add(&head.partial_functions());
    let mut shared_labels = FxHashMap::default();
    let mut weights: IndexMap<String, [u128; 2]> = IndexMap::new();
    for (side, profile) in [(1, head), (0, base)] {
        let profile = &weight.source(profile)?.with_partial_in_names(&partial);
        let shared =
            |f: &Function| shared_labels.entry(matcher.key(f)).or_insert_with(|| title(f)).clone();
        let titles: Vec<String> = stacks::frames(profile).iter().map(shared).collect();
        collapse(profile, &visible_tree(profile, weight)?, &titles, weight, |stack, own| {
            weights.entry(stack).or_default()[side] += own;
            Ok(())
        })?;
    }
    let lines: Vec<_> =
        weights.iter().map(|(stack, [base, head])| format!("{stack} {base} {head}")).collect();
    let gaps = [base.gaps.describe(), head.gaps.describe()].concat();
    draw(&lines, format!("change in {}", weight_title(head, weight)), &gaps, weight, out)
}

fn draw(
    lines: &[String],
    title: String,
    gaps: &[String],
    weight: Weight,
    out: &mut dyn Write,
) -> Result<()> {
    let total: u128 =
        lines.iter().filter_map(|line| line.rsplit(' ').next()?.parse::<u128>().ok()).sum();
    if total == 0 || total > isize::MAX as u128 {
        let amount = if total == 0 { "no" } else { "too much" };
        return Err(Error::Usage(format!(
            "the profile has {amount} {} time to draw",
            weight.name()
        )));
    }
    let mut colors = PaletteMap::default();
    colors.insert(AWAITING.0, AWAITING.1);
    let mut options = Options::default();
    options.palette_map = (weight == Weight::Latency).then_some(&mut colors);
    (options.title, options.count_name) = (title, "ns".into());
    options.subtitle = (!gaps.is_empty()).then(|| format!("Incomplete: {}", gaps.join("; ")));
    (options.deterministic, options.min_width) = (true, 0.0);
    options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    Ok(flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)?)
}
