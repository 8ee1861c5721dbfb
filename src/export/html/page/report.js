// Names from the profile reach the page only as text nodes and canvas text.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PAGE = 200;
const hasMeasure = { wall: data.has.wall, cpu: data.has.cpu, wait: data.has.wall && data.has.cpu };
/** The page's paths are then the logical ones, and its wall time is their latency. */
const isLatency = data.measure === "latency";
/** A cause of waiting, or the collector, if the page was asked to open on one. */
const part = data.measure in hasMeasure || isLatency ? null : data.measure;
if (isLatency) byId("measure").firstElementChild.textContent = "Latency";
if (part) {
  hasMeasure[part] = true;
  byId("measure").append(element("button", { value: part }, part));
}
const state = {
  thread: null,
  tag: null,
  measure: [data.measure, "wall", "cpu"].find((measure) => hasMeasure[measure]) ?? "wall",
  search: "",
  sort: { key: "own", descending: true },
  shown: PAGE,
  selected: null,
};
let sums;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function duration(ns) {
  if (Number.isNaN(ns)) return "\u2013";
  const [scale, unit] = ns >= 999.5e6 ? [1e9, "s"] : ns >= 999.5e3 ? [1e6, "ms"] : [1e3, "\u00b5s"];
  const size = ns / scale;
  return ns ? `${size.toFixed((size < 99.95) + (size < 9.995))} ${unit}` : "0";
}

const count = (number) => number.toLocaleString("en-US");
const hasCalls = !data.columns.find(({ name }) => name === "ncall").isAbsent;
const callCount = (row) => (hasCalls ? count(row.ncall) : duration(NaN));
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const name = (id) => data.functions[id][0];
const title = (id) => name(id) + (data.functions[id][2] === null ? "" : ` [${data.functions[id][2]}]`);
const isMatch = (id) => `${title(id)} ${data.functions[id][1]}`.toLowerCase().includes(state.search);

function pick([wall, cpu, inPart], measure = state.measure) {
  return hasMeasure[measure] ? { wall, cpu, wait: Math.max(wall - cpu, 0), [part]: inPart }[measure] : NaN;
}

const ownTimes = (row) => [row.wall_tsub, row.cpu_tsub, row.part_tsub];
const totalTimes = (row) => [row.stack_ttot, row.cpu_ttot, row.part_ttot];
const own = (row) => pick(ownTimes(row));
const total = (row) => pick(totalTimes(row)) + (state.measure === "wall" ? row.await_ttot : 0);

// Sums of the chosen strands.

/** These also have the time nested in the same function under another tag or context, which counts once that is left out. */
const inclusive = data.columns.filter((column) => column.isInclusive);

/** Each row has a key for each measure in `data.columns`. */
function sumRows(strands, table) {
  const rows = new Map();
  for (const { [table]: { rows: flat, nested } } of strands) {
    for (let at = 0; at < flat.length; at += 2 + data.columns.length) {
      const [id, other] = [flat[at], flat[at + 1]];
      const key = `${id} ${other}`;
      if (!rows.has(key)) rows.set(key, { id, other });
      const row = rows.get(key);
      data.columns.forEach(({ name, isMax }, offset) => {
        const [sum, figure] = [row[name] ?? 0, flat[at + 2 + offset]];
        row[name] = isMax ? Math.max(sum, figure) : sum + figure;
      });
    }
    const [byThread, byTag] = [state.thread !== null, state.tag !== null];
    for (const [id, other, sharesThread, sharesTag, gains] of nested) {
      const isAlone = (byThread && (byTag || !sharesThread)) || (byTag && !sharesTag);
      if (isAlone) inclusive.forEach(({ name }, offset) => (rows.get(`${id} ${other}`)[name] += gains[offset]));
    }
  }
  return [...rows.values()];
}

function sumPaths(strands) {
  const [calls, ...times] = [0, 1, 2, 3].map(() => new Float64Array(data.parents.length));
  for (const { paths } of strands) {
    for (let at = 0; at < paths.length; at += 5) {
      calls[paths[at]] += paths[at + 1];
      times.forEach((time, offset) => (time[paths[at]] += paths[at + 2 + offset]));
    }
  }
  for (let node = data.parents.length - 1; node >= 0; node--) {
    if (data.parents[node] >= 0) times.forEach((time) => (time[data.parents[node]] += time[node]));
  }
  return { calls, wall: times[0], cpu: times[1], inPart: times[2] };
}

function choose(change) {
  Object.assign(state, change);
  const tagged = data.strands.filter((strand) => state.tag === null || strand.tag === state.tag);
  const strands = tagged.filter((strand) => state.thread === null || strand.thread === state.thread);
  sums = { threads: data.threads.map((caption, id) => ({ id, caption, stack_ttot: 0, cpu_ttot: 0, part_ttot: 0 })), paths: sumPaths(strands) };
  for (const strand of tagged.filter((strand) => strand.thread !== null)) {
    sums.threads[strand.thread].stack_ttot += strand.wall;
    sums.threads[strand.thread].cpu_ttot += strand.cpu;
    sums.threads[strand.thread].part_ttot += strand.part;
  }
  for (const table of ["functions", "instances", "edges", "lines"]) sums[table] = sumRows(strands, table);
  byId("thread").value = state.thread ?? "";
  render();
}

// Tables. A column is a heading, a function from a row to its content, and a class or sort key.

function fill(table, columns, rows, { onChoose, isChosen } = {}) {
  const heading = ([text, , { className = "", key } = {}]) => {
    const cell = element("th", { className }, text);
    if (!key) return cell;
    cell.dataset.key = key;
    if (state.sort.key === key) cell.ariaSort = state.sort.descending ? "descending" : "ascending";
    cell.onclick = () => {
      state.sort = { key, descending: state.sort.key === key ? !state.sort.descending : key !== "name" };
      renderFunctions();
    };
    return cell;
  };
  const line = (row) => {
    const cells = columns.map(([, content, { className = "" } = {}]) => element("td", { className }, content(row)));
    const className = `${onChoose ? "choice" : ""} ${isChosen?.(row) ? "chosen" : ""}`;
    return element("tr", { className, onclick: () => onChoose?.(row) }, ...cells);
  };
  const head = element("thead", {}, element("tr", {}, ...columns.map(heading)));
  byId(table).replaceChildren(head, element("tbody", {}, ...rows.map(line)));
}

function named(id, text = name(id)) {
  const place = element("span", { className: "place" }, data.functions[id][1]);
  return element("span", { title: `${text}\n${data.functions[id][3]}` }, text, place);
}

/** A column of bars, split into computing and waiting. */
function bars(rows, times) {
  const parts = (row) => {
    if (!hasMeasure.wait) return [["", pick(times(row))]];
    if (state.measure === part) return [[part === "gc" ? "cpu" : "wait", pick(times(row))]];
    return ["cpu", "wait"].filter((half) => [half, "wall"].includes(state.measure)).map((half) => [half, pick(times(row), half)]);
  };
  const longest = rows.reduce((most, row) => Math.max(most, pick(times(row)) || 0), 1);
  const content = (row) => {
    const whole = pick(times(row)) || 0;
    const segment = ([className, size]) => element("i", { className, style: `flex: ${size} 0 0; ${className ? "" : "background: var(--mixed)"}` });
    return element("div", { style: `width: ${(whole / longest) * 100}%` }, ...parts(row).map(segment));
  };
  return ["", content, { className: "bars" }];
}

const clocks = () => [["Wall", "wall"], ["CPU", "cpu"], ["Wait", "wait"], ...(part ? [[part, part]] : [])].map(([heading, measure]) => [
  heading,
  (row) => duration(pick(totalTimes(row), measure) + (measure === "wall" ? (row.await_ttot ?? 0) : 0)),
]);
const measureName = () => (isLatency ? "latency" : state.measure === "cpu" ? "CPU" : state.measure);

function renderThreads() {
  const rows = sums.threads.filter((row) => row.stack_ttot).sort((a, b) => pick(totalTimes(b)) - pick(totalTimes(a)));
  byId("threads-section").hidden = !data.threads.length;
  const columns = [["Thread", (row) => row.caption, { className: "name" }], bars(rows, totalTimes), ...clocks()];
  fill("threads", columns, rows, {
    onChoose: (row) => choose({ thread: state.thread === row.id ? null : row.id }),
    isChosen: (row) => row.id === state.thread,
  });
}

function functionColumns(rows, heading, caption, sortable) {
  const key = (key) => (sortable ? key : undefined);
  const columns = [
    [heading, (row) => named(row.id, caption(row.id)), { className: "name", key: key("name") }],
    ["Calls", callCount, { key: key("calls") }],
    bars(rows, ownTimes),
    [`Own ${measureName()}`, (row) => duration(own(row)), { key: key("own") }],
    [`Total ${measureName()}`, (row) => duration(total(row)), { key: key("total") }],
  ];
  for (const { name, heading, isCount, isAbsent } of data.columns) {
    if (!heading || !rows.some((row) => row[name])) continue;
    const content = (row) => (isAbsent ? duration(NaN) : (isCount ? count : duration)(row[name]));
    columns.push([heading[0].toUpperCase() + heading.slice(1), content, { key: key(name) }]);
  }
  return columns;
}

function renderFunctions() {
  const value = { name: (row) => name(row.id), calls: (row) => row.ncall, own, total }[state.sort.key] ?? ((row) => row[state.sort.key]);
  const keyed = sums.functions.filter((row) => isMatch(row.id)).map((row) => [value(row), row]);
  keyed.sort(([a], [b]) => ((a > b) - (a < b)) * (state.sort.descending ? -1 : 1));
  const rows = keyed.map(([, row]) => row);
  if (!sums.functions.some((row) => row.id === state.selected)) state.selected = rows[0]?.id ?? null;
  byId("function-count").textContent = (state.search ? `${count(rows.length)} of ` : "") + count(sums.functions.length);
  byId("more").hidden = rows.length <= state.shown;
  fill("functions", functionColumns(rows, "Function", name, true), rows.slice(0, state.shown), {
    onChoose: (row) => select(row.id),
    isChosen: (row) => row.id === state.selected,
  });
  renderDetails();
}

function select(id) {
  state.selected = data.whole[id];
  renderFunctions();
}

function renderDetails() {
  const id = state.selected;
  byId("details").hidden = id === null;
  if (id === null) return;
  byId("selected-name").textContent = name(id);
  byId("selected-place").textContent = data.functions[id][1];
  for (const [table, heading, near, far] of [["callers", "Called by", "id", "other"], ["callees", "Calls to", "other", "id"]]) {
    const rows = sums.edges.filter((edge) => edge[near] === id).sort((a, b) => total(b) - total(a));
    const columns = [
      [rows.length ? heading : `${heading} nothing`, (edge) => named(edge[far]), { className: "name" }],
      ["Calls", callCount],
      [`Total ${measureName()}`, (edge) => duration(total(edge))],
    ];
    fill(table, columns, rows.slice(0, 5 * PAGE), { onChoose: (edge) => select(edge[far]) });
  }
}

function renderCloserLooks() {
  const instances = sums.instances.filter((row) => isMatch(row.id)).sort((a, b) => own(b) - own(a));
  byId("instances-section").hidden = !instances.length;
  fill("instances", functionColumns(instances, "Method", title, false), instances.slice(0, 5 * PAGE));

  const lines = sums.lines.filter((row) => isMatch(row.id)).sort((a, b) => a.id - b.id || a.other - b.other);
  byId("lines-section").hidden = !lines.length;
  const source = (row) => data.sources[`${row.other}:${data.functions[row.id][3]}`] ?? "";
  fill("lines", [
    ["Function", (row) => named(row.id), { className: "name" }],
    ["Line", (row) => row.other],
    ["Source", source, { className: "source" }],
    ["Hits", (row) => count(row.ncall)],
    bars(lines, totalTimes),
    ...clocks(),
  ], lines.slice(0, 25 * PAGE));
}

// The flame graph.

const flame = new Flame(byId("flame"), byId("flame-scroll"), data.parents, (node) => title(data.frames[node]));

function renderFlame() {
  byId("flame-section").hidden = !data.parents.length;
  const { wall, cpu, inPart } = sums.paths;
  const sizes = wall.map((_, node) => pick([wall[node], cpu[node], inPart[node]]));
  const cpuShares = wall.map((_, node) => isLatency ? (data.frames[node] === data.awaiting ? 0 : 0.5) : ({ cpu: 1, wait: 0, [part]: Number(part === "gc") })[state.measure] ?? Math.min(cpu[node] / wall[node], 1));
  const matches = data.functions.map((_, id) => isMatch(id));
  flame.show(sizes, cpuShares, state.search ? (node) => matches[data.frames[node]] : null);
  renderFlameStatus();
}

function renderFlameStatus() {
  const parts = [flame.root < 0 ? "click a frame to zoom" : `zoomed to ${title(data.frames[flame.root])}`];
  if (flame.matches) {
    // Time under a match counts once, however many matches are above it.
    const covered = new Uint8Array(data.parents.length);
    let matched = 0;
    data.parents.forEach((parent, node) => {
      covered[node] = covered[parent] || flame.matches(node);
      if (covered[node] && !covered[parent]) matched += flame.sizes[node];
    });
    parts.push(`${((matched / (flame.total() || 1)) * 100).toFixed(1)}% matches`);
  }
  byId("flame-status").textContent = parts.join(" \u00b7 ");
  byId("reset").hidden = flame.root < 0;
}

function zoom(node) {
  flame.zoom(node);
  renderFlameStatus();
}

function showTooltip(event) {
  const [node, tooltip] = [flame.nodeAt(event), byId("tooltip")];
  tooltip.hidden = node < 0;
  if (node < 0) return;
  const [id, wall, cpu] = [data.frames[node], sums.paths.wall[node], sums.paths.cpu[node]];
  const share = ((flame.sizes[node] / flame.total()) * 100).toFixed(1);
  const lines = isLatency ? [`${duration(wall)} \u00b7 ${share}% of the latency`] : [
    `wall ${duration(wall)} \u00b7 CPU ${duration(cpu)} \u00b7 wait ${duration(wall - cpu)}`,
    `${plural(sums.paths.calls[node], "call")} \u00b7 ${share}% of ${measureName()} time`,
  ];
  tooltip.replaceChildren(
    element("b", {}, title(id)),
    element("div", { className: "place" }, data.functions[id][1]),
    ...lines.map((line) => element("div", {}, line)),
  );
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${Math.min(event.clientY + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}

function render() {
  for (const button of byId("measure").children) {
    button.ariaPressed = button.value === state.measure;
    button.disabled = !hasMeasure[button.value];
  }
  const calls = sums.functions.reduce((sum, row) => sum + row.ncall, 0);
  const facts = [hasCalls && (data.isPartial ? "at least " : "") + plural(calls, "call"), data.sessions > 1 && plural(data.sessions, "session")];
  byId("facts").textContent = facts.filter(Boolean).join(" in ");
  renderThreads();
  renderFlame();
  renderFunctions();
  renderCloserLooks();
}

// Controls.

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  if (flame.rows) flame.draw();
}

for (const [key, captions] of [["thread", data.threads], ["tag", data.tags]]) {
  byId(key).append(new Option(`All ${key}s`, ""), ...captions.map((caption, index) => new Option(caption, index)));
  byId(key).hidden = captions.length < 2;
  byId(key).onchange = ({ target }) => choose({ [key]: target.value === "" ? null : Number(target.value) });
}
for (const button of byId("measure").children) {
  button.onclick = () => {
    state.measure = button.value;
    render();
  };
}
byId("search").oninput = ({ target }) => {
  Object.assign(state, { search: target.value.toLowerCase(), shown: PAGE });
  render();
};
byId("more").onclick = () => {
  state.shown += 5 * PAGE;
  renderFunctions();
};
byId("flame").onclick = (event) => {
  const node = flame.nodeAt(event);
  if (node < 0) return;
  zoom(node === flame.root ? data.parents[node] : node);
  select(data.frames[node]);
};
byId("flame").onmousemove = showTooltip;
byId("flame").onmouseleave = () => (byId("tooltip").hidden = true);
byId("reset").onclick = () => zoom(-1);
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
addEventListener("keydown", (event) => event.key === "Escape" && zoom(-1));

document.title = `${data.title} \u2013 yappi_rs`;
byId("title").textContent = byId("title").title = data.title;
byId("notes").append(...data.notes.map((note) => element("li", {}, note[0].toUpperCase() + note.slice(1))));
setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
choose({});
