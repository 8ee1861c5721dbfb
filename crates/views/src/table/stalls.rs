//! The table of coroutine steps that blocked an event loop.

use yrs_model::{Profile, StallRow};

use super::{Grid, GridBuilder, count, duration, location};

/// Only stalls of at least `least` nanoseconds are counted.
pub fn grid(profile: &Profile, rows: &[StallRow], least: u128) -> Grid {
    let least = least.try_into().unwrap_or(u64::MAX);
    let title = |id| profile.function(id).title();
    let mut table = GridBuilder::new(rows);
    table.number("longest", 0, |row| duration(row.stalls.longest.into()));
    table.number("stalls", 0, |row| count(row.stalls.lengths.count_from(least)));
    table.text("coroutine", 0, |row| title(row.coroutine));
    table.text("blocked in", 0, |row| match row.own {
        Some(own) if own != row.culprit && own != row.coroutine => {
            format!("{} > {}", title(own), title(row.culprit))
        }
        _ => title(row.culprit),
    });
    table.text("where", 1, |row| location(profile.function(row.own.unwrap_or(row.culprit))));
    table.grid
}
