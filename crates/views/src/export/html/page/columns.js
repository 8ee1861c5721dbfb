// The columns of the tables that the page sums.

const isLatency = () => state.measure === "latency";
const measureName = () => (data.has.namedClock ? (SPELLINGS.get(state.measure) ?? state.measure) : "time");
const shownParts = (row, form) => within(partsOf(row, form, isLatency()), state.measure, state.withIdle);
const ownTime = (row) => sumOf(shownParts(row, "tsub"));
/** Where the graph lacks some paths, the recorded totals serve. Those include idle waiting. */
const totalParts = (row) => (row.inGraph ? partsOf(row.inGraph, "tsub", isLatency()) : partsOf(row, "ttot", isLatency()));
const totalTime = (row) => sumOf(within(totalParts(row), state.measure, state.withIdle));
const callsOf = (row) => (data.has.calls && !isLatency() ? row.ncall : NaN);

const figureColumn = (format) => (heading, key, value, rank = 0) => (
  { heading, key, value, rank, width: Math.max(heading.length * 7 + 28, 76), cell: (row) => format(value(row)) }
);
const timeColumn = figureColumn(duration);
const countColumn = figureColumn((number) => (Number.isNaN(number) ? ABSENT : count(number)));
const textColumn = (heading, cell, value = cell) => ({ heading, key: "name", className: "name", least: 150, width: 400, cell, value });

function nameColumn(heading, idOf, caption = nameOf) {
  const cell = (row) => {
    const { place, file } = data.functions[idOf(row)];
    const parts = [element("bdi", {}, caption(idOf(row))), element("bdi", { className: "place" }, place)];
    return element("span", { title: `${caption(idOf(row))}\n${file}` }, ...parts);
  };
  return textColumn(heading, cell, (row) => caption(idOf(row)));
}

function barColumn(rows, partsOfRow, width = 110) {
  const longest = rows.reduce((most, row) => Math.max(most, sumOf(partsOfRow(row))), 1);
  const cell = (row) => {
    const parts = partsOfRow(row);
    return element("div", { title: describeParts(parts), style: `width: ${(sumOf(parts) / longest) * 100}%; background: ${bands(parts)}` });
  };
  return { heading: "", className: "bars", rank: 4, width, cell };
}

/** Columns for the dataset's optional measures that are not zero in some row. */
function occasionalColumns(dataset, rows) {
  const shown = dataset.columns.filter(({ name, heading }) => heading && rows.some((row) => row[name]));
  const column = ({ name, heading, isCount }) => (isCount ? countColumn : timeColumn)(sentence(heading), name, (row) => row[name], 2 + (name !== "await_ttot"));
  return shown.map(column);
}

function totalColumn(dataset) {
  const hasIdle = !dataset.hasEveryPath && !state.withIdle && sums.functions.some((row) => row.idle);
  return { ...timeColumn(hasIdle ? "With callees and idle" : "With callees", "total", totalTime), isKept: true };
}

function functionColumns(dataset, rows, heading, caption) {
  return [
    nameColumn(heading, (row) => row.id, caption),
    countColumn("Calls", "calls", callsOf, 1),
    barColumn(rows, (row) => shownParts(row, "tsub")),
    timeColumn(`Own ${measureName()}`, "own", ownTime),
    totalColumn(dataset),
    ...(rows.some((row) => row.idle) ? [timeColumn("Own idle", "idle", (row) => row.idle, 3)] : []),
    ...occasionalColumns(dataset, rows),
  ];
}

/** Wall, CPU and wait time, and the chosen cause if there is one. The chosen measure is never dropped. */
function clockColumns(form) {
  const time = (measure) => (row) => sumOf(within(partsOf(row, form), measure, measure === "wall"));
  const values = { wall: (row) => time("wall")(row) + (row.await_ttot ?? 0) };
  const chosen = isLatency() ? "wall" : state.measure;
  const column = (name) => ({ ...timeColumn(sentence(name), name, values[name] ?? time(name), Number(name !== chosen)), isKept: true });
  return [...new Set(["wall", "cpu", "wait", chosen])].map(column);
}

function lineColumns(dataset, rows) {
  const source = (row) => data.sources[`${row.other}:${data.functions[row.id].file}`] ?? "";
  return [
    { ...nameColumn("Function", (row) => row.id), rank: 2, width: 240 },
    { heading: "Line", key: "line", width: 60, cell: (row) => row.other, value: (row) => row.id * 2 ** 24 + row.other },
    { ...textColumn("Source", source, (row) => source(row).trim()), key: "source", className: "text source", width: 700 },
    countColumn("Hits", "calls", (row) => row.ncall, 1),
    barColumn(rows, (row) => shownParts(row, "ttot")),
    ...clockColumns("ttot"),
    ...occasionalColumns(dataset, rows),
  ];
}
