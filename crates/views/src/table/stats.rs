//! The tables of `print_all()`, which keep yappi's columns and its times in seconds.

use std::sync::Arc;

use yrs_model::{Error, FunctionKind, Grouping, Kinds, Measure, Profile, Result, Totals};

use super::{
    ABSENT, Cell, Column, Grid, GridBuilder, Share, Style, TIMES, causes, count, occasional,
    or_more, value,
};
use crate::analysis::sheet::{Rows, Sheet, Value};
use crate::usage;

/// A row, as a sheet and a position in it.
pub type Located<'a> = (&'a Sheet, usize);

/// A column's title, field name and drop rank.
type Spec<'a> = (&'a str, &'a str, u8);

const FUNCTION_COLUMNS: [Spec; 10] = [
    ("name", "name", 0),
    ("instance", "instance", 0),
    ("ncall", "ncall", 0),
    ("tsub", "tsub", 1),
    ("ttot", "ttot", 2),
    ("tavg", "tavg", 3),
    ("wall", "wall_ttot", 0),
    ("cpu", "cpu_ttot", 0),
    ("wait", "wait_ttot", 0),
    ("await", "await_ttot", 0),
];

const THREAD_COLUMNS: [Spec; 9] = [
    ("name", "thread_name", 0),
    ("id", "id", 0),
    ("pid", "pid", 0),
    ("tid", "tid", 3),
    ("ttot", "ttot", 2),
    ("scnt", "sched_count", 1),
    ("wall", "wall_ttot", 0),
    ("cpu", "cpu_ttot", 0),
    ("wait", "wait_ttot", 0),
];

const TAG_COLUMNS: [Spec; 9] = [
    ("tag", "label", 0),
    ("count", "count", 0),
    ("elapsed", "elapsed", 0),
    ("p50", "p50", 0),
    ("p99", "p99", 0),
    ("tmax", "tmax", 1),
    ("cpu", "cpu_ttot", 2),
    ("wait", "wait_ttot", 2),
    ("await", "await_ttot", 2),
];

const LINE_COLUMNS: [Spec; 8] = [
    ("function", "full_name", 0),
    ("line", "lineno", 0),
    ("hits", "nhits", 0),
    ("wall", "wall_ttot", 0),
    ("cpu", "cpu_ttot", 0),
    ("wait", "wait_ttot", 0),
    ("await", "await_ttot", 0),
    ("source", "source", 0),
];

/// Columns that the caller asks for by name, each with its minimum width. `None` gives the defaults.
type Chosen<'a> = Option<&'a [(String, usize)]>;

/// `template` is a sheet of the right kind, which decides the columns even if there are no rows.
pub fn render(template: &Sheet, rows: &[Located], chosen: Chosen, style: Style) -> Result<String> {
    match template.rows {
        Rows::Lines(_) if chosen.is_none() => Ok(lines(rows, style)),
        _ => Ok(grid(template, rows, chosen)?.render(style)),
    }
}

pub fn grid(template: &Sheet, rows: &[Located], chosen: Chosen) -> Result<Grid> {
    let defaults: &[Spec] = match template.rows {
        Rows::Lines(_) if chosen.is_none() => &LINE_COLUMNS,
        Rows::Lines(_) => &[],
        _ if template.is_of_tags() => &TAG_COLUMNS,
        Rows::Groups(_) => &THREAD_COLUMNS,
        _ => &FUNCTION_COLUMNS,
    };
    let mut table = GridBuilder::new(rows);
    let mut add = |(title, field, drop_rank): Spec, least_width| {
        let is_text = rows.first().map_or(title == "name", |(sheet, row)| {
            matches!(sheet.field(*row, field), Value::Text(_))
        });
        let column = Column { title: title.into(), is_numeric: !is_text, drop_rank, least_width };
        table.add(column, |&row| cell(row, field));
    };
    if let Some(chosen) = chosen {
        let fields = template.field_names().into_iter().map(|field| (field, field));
        let known: Vec<_> = defaults.iter().map(|spec| (spec.0, spec.1)).chain(fields).collect();
        for (name, width) in chosen {
            let Some(&(title, field)) = known.iter().find(|it| it.0.eq_ignore_ascii_case(name))
            else {
                let names = known.iter().map(|it| it.0).collect::<Vec<_>>().join(", ");
                return Err(usage(format!("unknown column {name:?}; choose from {names}")));
            };
            add((title, field, 0), *width);
        }
    } else {
        let has_wall = template.profile.is_wall_time_known();
        for &spec in defaults {
            if is_informative(spec.1, rows) && (spec.0 != "wall" || has_wall) {
                add(spec, 0);
            }
        }
    }
    Ok(table.grid)
}

/// What `print_all()` gives for the functions and then for the threads.
pub fn like_yappi(profile: &Arc<Profile>) -> Result<String> {
    let table = |heading: String, rows| {
        let sheet = Sheet::new(profile, rows);
        let rows: Vec<_> = (0..sheet.len()).map(|row| (&sheet, row)).collect();
        let table = render(&sheet, &rows, None, Style::default())?;
        Ok::<_, Error>(if rows.is_empty() { String::new() } else { format!("\n{heading}{table}") })
    };
    let clock = profile.clock.name().to_uppercase();
    let heading = format!("Clock type: {clock}\nOrdered by: totaltime, desc\n\n");
    Ok(table(heading, Rows::Functions(profile.function_rows()))?
        + &table(String::new(), Rows::Groups(profile.groups_by_total(Grouping::Thread)))?)
}

fn is_informative(field: &str, rows: &[Located]) -> bool {
    let mut values = rows.iter().map(|(sheet, row)| sheet.field(*row, field));
    match field {
        "instance" | "await_ttot" => {
            values.any(|it| it != Value::Absent && it != Value::Seconds(0.0))
        }
        "pid" => values.next().is_some_and(|first| values.any(|other| other != first)),
        _ => true,
    }
}

fn cell((sheet, row): Located, field: &str) -> Cell {
    let totals = sheet.totals(row);
    let more = Measure::named(field).map_or("", |measure| or_more(totals, measure));
    match (field, sheet.function(row)) {
        ("name", Some(function)) if function.kind == FunctionKind::Builtin => {
            function.full_name().to_string().into()
        }
        ("name", Some(function)) => Cell {
            path: function.file.to_string(),
            text: format!(":{} {}", function.line, function.name()),
        },
        ("ncall", Some(_))
            if sheet.field(row, "nactualcall") != Value::Absent
                && totals[Measure::Calls] != totals.outermost_calls =>
        {
            format!("{}{more}/{}{more}", totals[Measure::Calls], totals.outermost_calls).into()
        }
        _ => match sheet.field(row, field) {
            Value::Absent => ABSENT.into(),
            Value::Bool(truth) => truth.to_string().into(),
            Value::Int(number) => format!("{number}{more}").into(),
            Value::Seconds(seconds) => format!("{seconds:.6}{more}").into(),
            Value::Text(text) => text.to_string().into(),
        },
    }
}

/// One listing for each function, with the lines that did not run filled in between.
pub fn lines(rows: &[Located], style: Style) -> String {
    let place = |&(sheet, row): &Located| match &sheet.rows {
        Rows::Lines(lines) => (lines[row].function, lines[row].number),
        _ => (0, 0),
    };
    let listing = |rows: &[Located]| {
        let (profile, (id, _)) = (&rows[0].0.profile, place(&rows[0]));
        let function = profile.function(id);
        let mut measures = [&[(Measure::Calls, "hits")], &TIMES[..]].concat();
        let all = rows.iter().map(|(sheet, row)| sheet.totals(*row));
        measures.extend(occasional(Kinds::LINES, all.clone()));
        let large = causes(Measure::inclusive, all).filter(|(.., share)| *share == Share::Large);
        measures.extend(large.map(|(measure, heading, _)| (measure, heading)));
        // Each line's number, with its totals if it ran.
        let mut listed: Vec<(u32, Option<&Totals>)> = Vec::new();
        let (file, mut next) = (&function.file, function.line);
        for row in rows {
            let number = place(row).1;
            let skipped = (file.clone(), next.min(number))..(file.clone(), number);
            listed.extend(profile.sources.range(skipped).map(|((_, line), _)| (*line, None)));
            listed.push((number, Some(row.0.totals(row.1))));
            next = next.max(number.saturating_add(1));
        }
        let mut table = GridBuilder::new(&listed);
        table.number("line", 0, |(number, _)| number.to_string());
        for (measure, heading) in measures {
            let show = |totals: &Totals| match measure {
                Measure::Calls => count(totals[measure]),
                _ => value(totals, measure, profile.clock),
            };
            table.number(heading, 0, |(_, totals)| totals.map(show).unwrap_or_default());
        }
        table.text("source", 0, |&(number, totals)| match profile.source(id, number) {
            Some(text) => text.with_spaces_for_tabs().to_string(),
            None => totals.map_or("", |_| "[source unknown]").into(),
        });
        let heading = style.heading(&function.title());
        format!("{heading}  {}\n{}", function.location(), table.grid.render(style))
    };
    let same_function =
        |a: &Located, b: &Located| std::ptr::eq(a.0, b.0) && place(a).0 == place(b).0;
    rows.chunk_by(same_function).map(listing).collect::<Vec<_>>().join("\n")
}
