// The tables of functions, instances and lines, and the panel about the selected function.

const byTotal = { key: "total", isDown: true };
const tables = {
  functions: new Table("functions", { key: "own", isDown: true }),
  callers: new Table("callers", byTotal),
  callees: new Table("callees", byTotal),
  instances: new Table("instances"),
  lines: new Table("lines"),
};

const isListed = (id) => currentMatches()[id] && !(state.isOwnOnly && data.functions[id].isLibrary);
const listing = () => JSON.stringify([work(), state.measure, state.withIdle, state.search]);

function renderFunctions() {
  const rows = sums.functions.filter((row) => isListed(row.id) || row.id === state.selected);
  const [shown, all] = [rows, sums.functions].map((list) => count(list.length));
  byId("function-count").textContent = shown === all ? all : `${shown} of ${all}`;
  tables.functions.show({
    columns: functionColumns(sums.dataset, rows, "Function", nameOf),
    rows,
    subject: listing(),
    onChoose: (row) => select(row.id),
    isChosen: (row) => row.id === state.selected,
  });
  renderDetails(state.selected ?? tables.functions.rows[0]?.id);
}

function renderDetails(id) {
  byId("details").hidden = id === undefined;
  if (id === undefined) return;
  const row = sums.functions.find((it) => it.id === id);
  byId("selected-name").textContent = nameOf(id);
  byId("selected-place").textContent = data.functions[id].place;
  const figures = row ? functionColumns(sums.dataset, [row], "", nameOf).filter(({ heading }) => heading) : [];
  byId("selected-figures").replaceChildren(...figures.map(({ heading, cell }) => labelled(heading, cell(row))));
  const parts = () => (isLatency() ? "" : describeParts(within(totalParts(row), state.measure, state.withIdle)));
  byId("selected-parts").textContent = row ? parts() : "It has no time in the chosen work.";
  for (const [table, heading, near, far] of [["callers", "Called by", "id", "other"], ["callees", "Calls to", "other", "id"]]) {
    const rows = sums.edges.filter((edge) => edge[near] === id);
    const columns = [
      nameColumn(rows.length ? heading : `${heading} nothing`, (edge) => edge[far]),
      countColumn("Calls", "calls", callsOf, 1),
      totalColumn(sums.dataset),
    ];
    tables[table].show({ columns, rows, subject: id + listing(), onChoose: (edge) => select(edge[far]) });
  }
}

/** Both open on the slowest. A coroutine's awaiting is a part of its wall time. */
function renderInstancesAndLines() {
  const time = (row) => totalTime(row) + (["wall", "latency"].includes(state.measure) ? (row.await_ttot ?? 0) : 0);
  const slowestFirst = (rows) => rows.filter((row) => isListed(row.id)).map((row) => [time(row), row]).sort(([a], [b]) => b - a).map(([, row]) => row);
  const [instances, lines] = [sums.instances, sums.lines].map(slowestFirst);
  byId("instances-section").hidden = !instances.length || isLatency();
  byId("lines-section").hidden = !lines.length;
  const behaviour = { subject: listing(), onChoose: (row) => select(row.id) };
  const isChosen = (row) => wholeOf(row.id) === state.selected;
  tables.instances.show({ columns: functionColumns(sums.dataset, instances, "Method", titleOf), rows: instances, isChosen, ...behaviour });
  tables.lines.show({ columns: lineColumns(sums.dataset, lines), rows: lines, ...behaviour });
}

/** Marks a function in the graphs, the table and the panel. */
function select(id, isStep = true) {
  change({ selected: wholeOf(id), zooms: zoomsShowing(wholeOf(id)) }, isStep);
  revealSelected();
}

function revealSelected() {
  if (state.selected === null) return;
  tables.functions.reveal();
  const frame = flame.find((node) => node === flame.cursor && isOf(state.selected)(node)) ?? flame.find(isOf(state.selected));
  if (frame) flame.reveal(frame);
}

/** Goes to a function's callers and callees. A lock's holder may be outside the chosen work, which is then widened. */
function openFunction(id) {
  const isAbsent = !sums.functions.some((row) => row.id === wholeOf(id));
  if (isAbsent) change({ thread: null, tag: null, process: null, measure: MEASURES[0], shown: [] });
  select(id, !isAbsent);
  tables.functions.box.focus({ preventScroll: true });
  for (const part of ["flame-section", "details"]) byId(part).scrollIntoView({ block: "nearest" });
}
