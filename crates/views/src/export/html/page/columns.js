// The columns of the tables that the page sums.

const isLatency = () => state.measure === "latency";
const measureName = () => (data.has.namedClock ? (SPELLINGS.get(state.measure) ?? state.measure) : "time");
const shownParts = (row, form) => within(partsOf(row, form, isLatency()), state.measure, state.withIdle);
const ownTime = (row) => sumOf(shownParts(row, "tsub"));
const totalTime = (row) => sumOf(shownParts(row, "ttot")) + (state.measure === "wall" ? (row.await_ttot ?? 0) : 0);
const callsOf = (row) => (data.has.calls && !isLatency() ? row.ncall : NaN);

const timeColumn = (heading, key, value, className = "") => ({ heading, key, value, className, cell: (row) => duration(value(row)) });
const countColumn = (heading, key, value, className = "") => (
  { heading, key, value, className, cell: (row) => (Number.isNaN(value(row)) ? ABSENT : count(value(row))) }
);

function nameColumn(heading, idOf, caption = nameOf) {
  const cell = (row) => {
    const { place, file } = data.functions[idOf(row)];
    return element("span", { title: `${caption(idOf(row))}\n${file}` }, caption(idOf(row)), element("span", { className: "place" }, place));
  };
  return { heading, key: "name", className: "name", cell, value: (row) => caption(idOf(row)) };
}

function barColumn(rows, partsOfRow) {
  const longest = rows.reduce((most, row) => Math.max(most, sumOf(partsOfRow(row))), 1);
  const cell = (row) => {
    const parts = partsOfRow(row);
    return element("div", { title: breakdown(parts), style: `width: ${(sumOf(parts) / longest) * 100}%; background: ${bands(parts)}` });
  };
  return { heading: "", className: "bars", cell };
}

/** Columns for the book's optional measures that are not zero in some row. */
function occasionalColumns(book, rows) {
  const shown = book.columns.filter(({ name, heading }) => heading && rows.some((row) => row[name]));
  return shown.map(({ name, heading, isCount }) => (isCount ? countColumn : timeColumn)(sentence(heading), name, (row) => row[name], "extra"));
}

function functionColumns(book, rows, heading, caption) {
  return [
    nameColumn(heading, (row) => row.id, caption),
    countColumn("Calls", "calls", callsOf, "lesser"),
    barColumn(rows, (row) => shownParts(row, "tsub")),
    timeColumn(`Own ${measureName()}`, "own", ownTime),
    timeColumn(`Total ${measureName()}`, "total", totalTime),
    ...(rows.some((row) => row.idle) ? [timeColumn("Idle", "idle", (row) => row.idle, "extra")] : []),
    ...occasionalColumns(book, rows),
  ];
}

function clockColumns(form) {
  const time = (measure) => (row) => sumOf(within(partsOf(row, form), measure, measure === "wall"));
  return [
    timeColumn("Wall", "wall", (row) => time("wall")(row) + (row.await_ttot ?? 0)),
    timeColumn("CPU", "cpu", time("cpu"), "lesser"),
    timeColumn("Wait", "wait", time("wait"), "lesser"),
  ];
}

function threadColumns(rows) {
  const caption = (row) => data.choices.thread[row.id];
  return [
    { heading: "Thread", key: "name", className: "name", cell: caption, value: caption },
    barColumn(rows, threadParts),
    ...clockColumns("tsub"),
    ...(rows.some((row) => row.idle) ? [timeColumn("Idle", "idle", (row) => row.idle, "lesser")] : []),
  ];
}

const threadParts = (row) => within(partsOf(row, "tsub"), state.measure, true);

function lineColumns(book, rows) {
  const source = (row) => data.sources[`${row.other}:${data.functions[row.id].file}`] ?? "";
  return [
    { ...nameColumn("Function", (row) => row.id), className: "name lesser" },
    { heading: "Line", key: "line", className: "short", cell: (row) => row.other, value: (row) => row.id * 2 ** 24 + row.other },
    { heading: "Source", key: "source", className: "text source", cell: source, value: (row) => source(row).trim() },
    countColumn("Hits", "calls", (row) => row.ncall, "lesser"),
    barColumn(rows, (row) => shownParts(row, "ttot")),
    ...clockColumns("ttot"),
    ...occasionalColumns(book, rows),
  ];
}
