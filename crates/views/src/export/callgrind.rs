//! Callgrind's format, for KCachegrind and callgrind_annotate. Costs are time on the stack.

use std::io::Write;

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use yrs_model::error::{Error, Result};
use yrs_model::{Clock, Function, FunctionId, Measure, Profile, Row, Totals};

/// Gives a name with its number the first time, and the number alone after that.
#[derive(Default)]
struct Names(IndexSet<String>);

impl Names {
    fn mention(&mut self, name: String) -> String {
        match self.0.insert_full(name) {
            (index, true) => format!("({}) {}", index + 1, self.0[index]),
            (index, false) => format!("({})", index + 1),
        }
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
        return Err(Error::Usage(lacking.into()));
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
    let mut callees: FxHashMap<FunctionId, Vec<Row>> = FxHashMap::default();
    for edge in profile.edge_rows() {
        callees.entry(edge.caller).or_default().push(edge);
    }
    let mut all = Totals::default();
    rows.iter().for_each(|row| all.add(&row.totals));
    let title = |clock: Clock| if profile.is_wall_time_known() { clock.name() } else { "time" };
    let (events, totals) = (each_clock(&|clock| format!("{}_ns", title(clock))), own_costs(&all));
    writeln!(
        out,
        "# callgrind format\nversion: 1\ncreator: yappi_rs\npositions: line\nevents: {events}\nsummary: {totals}"
    )?;

    let (mut files, mut names) = (Names::default(), Names::default());
    for row in &rows {
        let caller = profile.function(row.function);
        writeln!(out, "\nfl={}\nfn={}", files.mention(file(caller)), names.mention(name(caller)))?;
        writeln!(out, "{} {}", caller.line, own_costs(&row.totals))?;
        for Row { function, totals, .. } in callees.get(&row.function).into_iter().flatten() {
            let callee = profile.function(*function);
            // Readers take the cost after `calls=0` for the caller's own.
            let calls = if totals[Measure::Calls] > 0 {
                totals[Measure::Calls]
            } else {
                totals[Measure::Resumes].max(1)
            };
            writeln!(
                out,
                "cfl={}\ncfn={}",
                files.mention(file(callee)),
                names.mention(name(callee))
            )?;
            writeln!(
                out,
                "calls={calls} {}\n{} {}",
                callee.line,
                caller.line,
                costs(totals, Measure::OnStack, Measure::CpuTotal)
            )?;
        }
    }
    Ok(writeln!(out, "\ntotals: {totals}")?)
}
