//! Collapsed stacks, which flame graph tools read. Weights are nanoseconds.

use std::io::Write;

use yrs_model::{Function, Profile, Result, Weight};

use super::stacks::{self, shortened};

/// A semicolon would split the frame, and a leading `#` would make the line a comment. The closing
/// parenthesis keeps a name that ends in digits from being read as a weight.
fn title(function: &Function) -> String {
    let (name, location) = (shortened(function.title()), shortened(function.location()));
    let title = format!("{name} ({location})").replace(';', "\\x3b");
    title.trim_start().strip_prefix('#').map_or(title.clone(), |rest| format!("\\x23{rest}"))
}

pub fn write(profile: &Profile, weight: Weight, out: &mut dyn Write) -> Result<()> {
    let titles: Vec<_> = stacks::frames(profile).iter().map(title).collect();
    Ok(stacks::for_each(profile, &profile.call_tree()?, |stack, totals| {
        let own = weight.own(totals);
        if own == 0 {
            return Ok(());
        }
        let names: Vec<_> = stack.iter().map(|&id| &*titles[id as usize]).collect();
        writeln!(out, "{} {own}", names.join(";"))
    })?)
}
