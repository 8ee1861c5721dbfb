// Draws the page from the state, and turns the reader's actions into changes of state.

const byTotal = { key: "total", isDown: true };
const tables = {
  threads: new Table("threads"),
  functions: new Table("functions", { key: "own", isDown: true }),
  callers: new Table("callers", byTotal),
  callees: new Table("callees", byTotal),
  instances: new Table("instances", { key: "own", isDown: true }),
  lines: new Table("lines", { key: "line", isDown: false }),
};
for (const [id, table] of Object.entries(tables)) byId(`${id}-section`).append(table.box);
const flame = new Flame(byId("flame"), { dress, onChoose: chooseFrame, onPoint: showTooltip });
readAddress();
const exhibitUpdates = addExhibits();

/** Memoizes `compute`: it runs again only when the key changes. */
function remembering(compute) {
  let [known, result] = [null, null];
  return (key) => (known === (known = JSON.stringify(key)) ? result : (result = compute()));
}

const work = () => [state.thread, state.tag, state.process, state.isOwnOnly, isLatency()];
const currentSums = remembering(() => new Sums(isLatency() ? data.latency : data.stack, state));
const currentSizes = remembering(() => Float64Array.from(sums.tree.parents, (_, node) => sumOf(nodeParts(node))));
const currentMatches = remembering(() => matchesOf(state.search));
const nodeParts = (node) => within(sums.tree.parts(node), state.measure, state.withIdle);
let sums, sizes, matches;

function render() {
  sums = currentSums(work());
  sizes = currentSizes([work(), state.measure, state.withIdle]);
  matches = currentMatches(state.search);
  renderControls();
  renderThreads();
  renderFlame();
  renderFunctions();
  renderCloserLooks();
  exhibitUpdates.forEach((update) => update());
  renderTimeline();
}

function renderControls() {
  for (const key of ["thread", "tag", "process"]) byId(key).value = state[key] ?? "";
  for (const button of byId("measure").children) button.ariaPressed = button.value === state.measure;
  byId("cause").value = CAUSES.includes(state.measure) ? state.measure : "";
  [byId("own").checked, byId("idle").checked] = [state.isOwnOnly, state.withIdle];
  if (byId("search").value !== state.search) byId("search").value = state.search;
  const calls = sums.functions.reduce((sum, row) => sum + callsOf(row), 0);
  const facts = [calls >= 0 && (data.isPartial ? "at least " : "") + plural(calls, "call"), data.sessions > 1 && plural(data.sessions, "session")];
  byId("facts").textContent = facts.filter(Boolean).join(" in ");
}

function renderThreads() {
  const busy = (row) => sumOf(within(threadParts(row), "wall", state.withIdle));
  const rows = sums.threads.toSorted((a, b) => busy(b) - busy(a));
  byId("thread-count").textContent = count(rows.length);
  byId("threads-section").hidden = !rows.length;
  const used = rows.flatMap((row) => Object.entries(threadParts(row)).flatMap(([name, time]) => (time ? [name] : [])));
  byId("threads-legend").replaceChildren(...legend(new Set(used)));
  tables.threads.show({
    columns: threadColumns(rows),
    rows,
    subject: [state.tag, state.process, state.measure],
    onChoose: (row) => change({ thread: state.thread === row.id ? null : row.id }),
    isChosen: (row) => row.id === state.thread,
  });
}

// Functions.

const isListed = (id) => matches[id] && !(state.isOwnOnly && data.functions[id].isLibrary);
const listing = () => JSON.stringify([work(), state.measure, state.withIdle, state.search]);

function renderFunctions() {
  const rows = sums.functions.filter((row) => isListed(row.id) || row.id === state.selected);
  const [shown, all] = [rows, sums.functions].map((list) => count(list.length));
  byId("function-count").textContent = shown === all ? all : `${shown} of ${all}`;
  tables.functions.show({
    columns: functionColumns(sums.book, rows, "Function", nameOf),
    rows,
    subject: listing(),
    onChoose: (row) => select(row.id),
    isChosen: (row) => row.id === state.selected,
  });
  renderDetails(rows.find((row) => row.id === state.selected) ?? tables.functions.rows[0]);
}

function renderDetails(row) {
  byId("details").hidden = !row;
  if (!row) return;
  byId("selected-name").textContent = byId("selected-name").title = nameOf(row.id);
  byId("selected-place").textContent = data.functions[row.id].place;
  const figures = functionColumns(sums.book, [row], "", nameOf).filter(({ key }) => key && key !== "name");
  byId("selected-figures").replaceChildren(
    ...figures.map(({ heading, cell }) => element("div", {}, element("dt", {}, heading), element("dd", {}, cell(row)))),
  );
  byId("selected-parts").textContent = isLatency() ? "" : breakdown(partsOf(row, "ttot"));
  for (const [table, heading, near, far] of [["callers", "Called by", "id", "other"], ["callees", "Calls to", "other", "id"]]) {
    const rows = sums.edges.filter((edge) => edge[near] === row.id);
    const columns = [
      nameColumn(rows.length ? heading : `${heading} nothing`, (edge) => edge[far]),
      countColumn("Calls", "calls", callsOf),
      timeColumn(`Total ${measureName()}`, "total", totalTime),
    ];
    tables[table].show({ columns, rows, subject: row.id + listing(), onChoose: (edge) => select(edge[far]) });
  }
}

function renderCloserLooks() {
  const behaviour = { subject: listing(), onChoose: (row) => select(row.id), isChosen: (row) => data.whole[row.id] === state.selected };
  const [instances, lines] = [sums.instances, sums.lines].map((rows) => rows.filter((row) => isListed(row.id)));
  byId("instances-section").hidden = !instances.length || isLatency();
  byId("lines-section").hidden = !lines.length;
  tables.instances.show({ columns: functionColumns(sums.book, instances, "Method", titleOf), rows: instances, ...behaviour });
  tables.lines.show({ columns: lineColumns(sums.book, lines), rows: lines, ...behaviour, isChosen: null });
}

const isOf = (id) => (node) => data.whole[sums.tree.frames[node]] === id;

function largestNode(id) {
  const nodes = [...sums.tree.frames.keys()].filter(isOf(id));
  return nodes.reduce((largest, node) => (sizes[node] > sizes[largest] ? node : largest), nodes[0]);
}

/** Selects a function. If none of its frames is drawn, zooms the graph until its largest is visible. */
function select(id) {
  const [selected, changes] = [data.whole[id], {}];
  const largest = flame.find(isOf(selected)) ? undefined : largestNode(selected);
  if (sizes[largest] > 0) {
    let root = largest;
    while (root >= 0 && flame.size(sums.tree.parents[root]) < sizes[largest] * 20) root = sums.tree.parents[root];
    changes.zooms = [...state.zooms, stepTo(root)];
  }
  change({ selected, ...changes });
  revealSelected();
}

function revealSelected() {
  if (state.selected === null) return;
  tables.functions.reveal();
  const frame = flame.find((node) => node === flame.cursor && isOf(state.selected)(node)) ?? flame.find(isOf(state.selected));
  if (frame) flame.reveal(frame);
}

// The flame graph.

const stepTo = (node) => (node < 0 ? "all" : (isLatency() ? "l" : "s") + sums.tree.sources[node]);

/** The node zoomed to. If the chosen partitions lack its path, the function's largest node is used. */
function zoomedNode() {
  const step = state.zooms.at(-1) ?? "all";
  if (step === "all") return -1;
  const [book, source] = [step[0] === "l" ? data.latency : data.stack, Number(step.slice(1))];
  const node = book === sums.book ? sums.tree.placed[source] : -1;
  return node >= 0 ? node : (largestNode(data.whole[book.frames[source]]) ?? -1);
}

function chooseFrame(node) {
  const zooms = node === flame.root ? state.zooms : [...state.zooms, stepTo(node)];
  change({ zooms, selected: data.whole[sums.tree.frames[node]] });
  revealSelected();
}

let partsInFlame = new Set();

function dress(frame, node) {
  const [id, parts] = [sums.tree.frames[node], nodeParts(node)];
  const [largest] = Object.entries(parts).reduce((most, part) => (part[1] > most[1] ? part : most), ["idle", 0]);
  // Nearly all latency is awaiting, which has frames of its own, so other frames get a neutral colour.
  const main = isLatency() && !data.functions[id].isAwaiting ? "wall" : largest;
  for (const name in parts) if (parts[name]) partsInFlame.add(name);
  frame.textContent = titleOf(id);
  frame.style.setProperty("--fill", PARTS[main].color);
  frame.style.setProperty("--bands", bands(parts));
  frame.ariaSelected = data.whole[id] === state.selected;
  frame.classList.toggle("dimmed", !matches[id]);
}

/** Time under a match counts once, however many matches are above it. */
function matchedTime(root) {
  let matched = 0;
  for (const pending = root < 0 ? flame.children(root) : [root]; pending.length; ) {
    const node = pending.pop();
    if (matches[sums.tree.frames[node]]) matched += sizes[node];
    else for (const child of flame.children(node)) pending.push(child);
  }
  return matched;
}

function renderFlame() {
  byId("flame-section").hidden = !sums.book.parents.length;
  const root = zoomedNode();
  partsInFlame = new Set();
  flame.show(sums.tree, sizes, root);
  const words = [root < 0 ? "click a frame to zoom" : `zoomed to ${titleOf(sums.tree.frames[root])}`];
  if (!flame.size(root)) words.push(`no ${measureName()} time here`);
  else if (state.search.trim()) words.push(`${percent(matchedTime(root), flame.size(root))} matches`);
  byId("flame-status").textContent = words.join(" \u00b7 ");
  byId("flame-legend").replaceChildren(...legend(partsInFlame));
  byId("reset").hidden = root < 0;
}

function showTooltip(node, pointer) {
  const tooltip = byId("tooltip");
  tooltip.hidden = node < 0;
  if (node < 0) return;
  const [id, calls] = [sums.tree.frames[node], callsOf(sums.tree.row(node))];
  const share = `${duration(sizes[node])}, ${percent(sizes[node], flame.size(-1))} of ${isLatency() ? "the latency" : `${measureName()} time`}`;
  tooltip.replaceChildren(
    element("b", {}, titleOf(id)),
    element("div", { className: "place" }, data.functions[id].place),
    element("div", {}, calls >= 0 ? `${share}, in ${plural(calls, "call")}` : share),
    element("div", {}, breakdown(sums.tree.parts(node))),
  );
  tooltip.style.left = `${Math.max(0, Math.min(pointer[0] + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${Math.min(pointer[1] + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}

// Controls.

function search(text) {
  const isStillListed = state.selected !== null && matchesOf(text)[state.selected];
  change({ search: text, selected: isStillListed ? state.selected : null }, false);
}

function restore() {
  readAddress();
  render();
  revealSelected();
}

for (const [key, titles] of Object.entries(data.choices)) {
  byId(key).append(...titles.map((title, index) => new Option(title, index)));
  byId(key).hidden = titles.length < 2;
  byId(key).onchange = ({ target }) => change({ [key]: target.value === "" ? null : Number(target.value) });
}
for (const button of byId("measure").children) {
  button.disabled = !MEASURES.includes(button.value);
  if (button.value === "wall" && !data.has.namedClock) button.textContent = "Time";
  button.onclick = () => change({ measure: button.value });
}
byId("cause").append(...CAUSES.map((name) => new Option(PARTS[name].label, name)));
byId("cause").hidden = !CAUSES.length;
byId("cause").onchange = ({ target }) => change({ measure: target.value || MEASURES[0] });
byId("own").onchange = ({ target }) => change({ isOwnOnly: target.checked });
byId("idle").onchange = ({ target }) => change({ withIdle: target.checked });
byId("search").oninput = ({ target }) => search(target.value);
byId("reset").onclick = () => change({ zooms: [...state.zooms, "all"] });
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme !== "dark");
const setTheme = (isDark) => (document.documentElement.dataset.theme = isDark ? "dark" : "light");

addEventListener("keydown", (event) => {
  const isSearching = event.target === byId("search");
  if (event.key === "/" && !isSearching) byId("search").focus();
  else if (event.key !== "Escape") return;
  else if (state.search && (isSearching || !state.zooms.length)) search("");
  else if (state.zooms.length) change({ zooms: state.zooms.slice(0, -1) });
  event.preventDefault();
});
addEventListener("popstate", restore);
addEventListener("resize", renderTimeline);

document.title = `${data.title} \u2013 yappi_rs`;
byId("title").textContent = byId("title").title = data.title;
byId("notes").append(...data.notes.map((note) => element("li", {}, sentence(note))));
setTheme(matchMedia("(prefers-color-scheme: dark)").matches);
showFindings();
restore();
