//! Callgrind's format, for KCachegrind and callgrind_annotate. Costs are time on the stack.

use std::io::Write;

use indexmap::IndexSet;
use yrs_model::{Clock, Function, Measure, Profile, Result, Row, Totals};

use crate::analysis::sheet::edges_by_caller;
use crate::usage;

/// Gives a name with its number the first time, and the number alone after that.
fn mention(known: &mut IndexSet<String>, name: String) -> String {
    match known.insert_full(name) {
        (index, true) => format!("({}) {}", index + 1, known[index]),
        (index, false) => format!("({})", index + 1),
    }
}

fn file(function: &Function) -> String {
    if function.file.is_empty() { "???".into() } else { function.file.to_string() }
}

fn name(function: &Function) -> String {
    format!("{} {}:{}", function.name(), function.file, function.line)
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> Result<()> {
    let first = profile.single_clock()?;
    if !profile.has(Measure::Calls) || profile.sessions.iter().any(|it| it.lacks_edge_times) {
        let lacking = "callgrind needs a count and a time for each edge, which some input lacks";
        return Err(usage(lacking));
    }
    let second = match first {
        Clock::Cpu => profile.has(Measure::WallTotal).then_some(Clock::Wall),
        Clock::Wall => profile.has(Measure::CpuTotal).then_some(Clock::Cpu),
    };
    let each_clock = |cost: &dyn Fn(Clock) -> String| {
        [first].into_iter().chain(second).map(cost).collect::<Vec<_>>().join(" ")
    };
    let costs = |totals: &Totals, wall: Measure, cpu: Measure| {
        each_clock(&|clock| totals[if clock == Clock::Wall { wall } else { cpu }].to_string())
    };
    let own_costs = |totals: &Totals| costs(totals, Measure::WallOwn, Measure::CpuOwn);

    let rows = profile.function_rows();
    let callees = edges_by_caller(profile);
    let mut all = Totals::default();
    for row in &rows {
        all.add(&row.totals);
    }
    let title = |clock: Clock| if profile.is_wall_time_known() { clock.name() } else { "time" };
    let (events, totals) = (each_clock(&|clock| format!("{}_ns", title(clock))), own_costs(&all));
    writeln!(out, "# callgrind format\nversion: 1\ncreator: yappi_rs\npositions: line")?;
    writeln!(out, "events: {events}\nsummary: {totals}")?;

    let (mut files, mut names) = (IndexSet::new(), IndexSet::new());
    for row in &rows {
        let caller = profile.function(row.function);
        writeln!(out, "\nfl={}", mention(&mut files, file(caller)))?;
        writeln!(out, "fn={}", mention(&mut names, name(caller)))?;
        writeln!(out, "{} {}", caller.line, own_costs(&row.totals))?;
        for Row { function, totals, .. } in callees.get(&row.function).into_iter().flatten() {
            let callee = profile.function(*function);
            // Callgrind's tools count the cost after `calls=0` as the caller's own, so never write zero.
            let calls = match totals[Measure::Calls] {
                0 => totals[Measure::Resumes].max(1),
                calls => calls,
            };
            writeln!(out, "cfl={}", mention(&mut files, file(callee)))?;
            writeln!(out, "cfn={}", mention(&mut names, name(callee)))?;
            writeln!(out, "calls={calls} {}", callee.line)?;
            let cost = costs(totals, Measure::OnStack, Measure::CpuTotal);
            writeln!(out, "{} {cost}", caller.line)?;
        }
    }
    Ok(writeln!(out, "\ntotals: {totals}")?)
}
