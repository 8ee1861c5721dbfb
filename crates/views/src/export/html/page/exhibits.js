// The parts that Rust has already computed for the whole profile: findings, and the terminal's tables.

function showFindings() {
  const item = ({ kind, text, command, id }) => {
    const isInLatency = kind === "await" && data.latency;
    const onclick = () => {
      change({ thread: null, tag: null, process: null, measure: isInLatency ? "latency" : MEASURES[0] }, false);
      select(id);
      byId("flame-section").scrollIntoView({ block: "center" });
    };
    const show = id === null ? [] : [element("button", { onclick }, "Show")];
    const words = element("div", {}, element("p", {}, text), element("code", {}, command));
    return element("li", {}, element("span", { className: "kind" }, kind), words, ...show);
  };
  byId("findings").append(...data.findings.map(item));
  if (!data.findings.length) byId("findings").append(element("li", {}, data.whyNoFindings));
}

function exhibitColumns({ id, headings, rows }) {
  const columns = headings.map(([heading, isNumeric], at) => {
    const longest = rows.reduce((most, row) => Math.max(most, row[at].length), heading.length);
    const width = Math.min(longest, isNumeric ? 20 : 48);
    return {
      heading: element("span", { className: "fitted", style: `width: min(${width + 1}ch, 45vw)` }, sentence(heading)),
      className: isNumeric ? "" : "text",
      cell: (row) => row[at],
      value: (row) => (isNumeric ? sizeOf(row[at]) : row[at]),
    };
  });
  // Move a process's name and command, which the terminal shows last, to the front.
  return id === "processes" ? [columns[0], ...columns.slice(-2), ...columns.slice(1, -2)] : columns;
}

/** Adds a table, and returns its update function. Each update calls `content` and `behaviour` again. */
function addExhibit(content, behaviour = () => ({})) {
  const [table, footnotes] = [new Table(content().id), element("div", { className: "footnotes" })];
  const hint = element("span", { className: "hint" });
  table.table.className = "exhibit";
  byId("exhibits").append(element("section", {}, element("h2", {}, content().heading, hint), table.box, footnotes));
  return () => {
    const [exhibit, isNarrowed] = [content(), [state.thread, state.tag, state.process].some((choice) => choice !== null)];
    hint.textContent = isNarrowed ? "of the whole profile" : "";
    footnotes.replaceChildren(...exhibit.footnotes.map((note) => element("p", {}, note)));
    table.show({ columns: exhibitColumns(exhibit), rows: exhibit.rows, ...behaviour() });
  };
}

/** Click behaviour for a table whose rows begin with a tag or a process: filters the page by the row. */
function choosing(key) {
  const indexOf = (row) => data.choices[key].indexOf(row[0]);
  const isChosen = (row) => indexOf(row) === state[key];
  return () => ({ isChosen, onChoose: (row) => indexOf(row) >= 0 && change({ thread: null, [key]: isChosen(row) ? null : indexOf(row) }) });
}

/** Click behaviour for a table that names functions: selects the row's first known function. */
function selecting() {
  const idOf = (name, place) => {
    const alike = data.functions.flatMap((it, id) => (titleOf(id) === name?.split(" > ")[0] ? [{ id, file: it.place.split(":")[0] }] : []));
    return (alike.find(({ file }) => place?.startsWith(file)) ?? alike[0])?.id;
  };
  const onChoose = (row) => {
    const ids = row.map((name, at) => (/:\d+$/.test(row[at + 1]) ? idOf(name, row[at + 1]) : undefined));
    const id = ids.find((it) => it !== undefined);
    if (id === undefined) return;
    select(id);
    byId("flame-section").scrollIntoView({ block: "center" });
  };
  return { onChoose };
}

function addExhibits() {
  const behaviours = { routes: choosing("tag"), processes: choosing("process") };
  const updates = data.exhibits.map((exhibit) => addExhibit(() => exhibit, behaviours[exhibit.id] ?? selecting));
  const { blocks, footnotes } = data.slowest;
  if (!blocks.length) return updates;
  const [headings, rows] = [[["tag", false], ["took", true], ["began", true]], blocks.map((block) => block.row)];
  const behaviour = () => ({ isChosen: (row) => row === rows[state.slow], onChoose: (row) => change({ slow: rows.indexOf(row) }) });
  return [
    ...updates,
    addExhibit(() => ({ id: "slowest", heading: "The slowest requests", headings, rows, footnotes }), behaviour),
    addExhibit(() => blocks[state.slow].paths, () => ({ subject: state.slow })),
  ];
}
