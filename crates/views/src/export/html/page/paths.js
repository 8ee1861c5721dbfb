// The flame graph of call paths.

const flame = new Flame(byId("flame"), { mostRows: 18, fillFrame, describe: describeFrame, onChoose: chooseFrame });
const nodeParts = (node) => within(sums.tree.parts(node), state.measure, state.withIdle);
const isOf = (id) => (node) => wholeOf(sums.tree.frames[node]) === id;

function largestNode(id) {
  const nodes = [...sums.tree.frames.keys()].filter(isOf(id));
  return nodes.reduce((largest, node) => (sizes[node] > sizes[largest] ? node : largest), nodes[0]);
}

/** The zooms that show one of the function's frames: as they are if one is drawn, and otherwise one more. */
function zoomsShowing(id) {
  const largest = flame.find(isOf(id)) ? undefined : largestNode(id);
  if (!(sizes[largest] > 0)) return state.zooms;
  let root = largest;
  while (root >= 0 && flame.size(sums.tree.parents[root]) < sizes[largest] * 20) root = sums.tree.parents[root];
  return [...state.zooms, stepTo(root)];
}

const stepTo = (node) => (node < 0 ? "all" : (isLatency() ? "l" : "s") + sums.tree.sources[node]);

/** The node zoomed to. If the chosen partitions lack its path, the function's largest node is used. */
function zoomedNode() {
  const step = state.zooms.at(-1) ?? "all";
  if (step === "all") return -1;
  const [dataset, source] = [step[0] === "l" ? data.latency : data.stack, Number(step.slice(1))];
  const node = dataset === sums.dataset ? sums.tree.placed[source] : -1;
  return node >= 0 ? node : (largestNode(wholeOf(dataset.frames[source])) ?? -1);
}

function chooseFrame(node) {
  const zooms = node === flame.root ? state.zooms : [...state.zooms, stepTo(node)];
  change({ zooms, selected: wholeOf(sums.tree.frames[node]) });
  revealSelected();
}

let partsInFlame = new Set();

function fillFrame(frame, node) {
  const [id, parts] = [sums.tree.frames[node], nodeParts(node)];
  const [largest] = Object.entries(parts).reduce((most, part) => (part[1] > most[1] ? part : most), ["idle", 0]);
  // Nearly all latency is awaiting, which has frames of its own, so other frames get a neutral colour.
  const main = isLatency() && !data.functions[id].isAwaiting ? "wall" : largest;
  for (const name in parts) if (parts[name]) partsInFlame.add(name);
  frame.textContent = titleOf(id);
  frame.style.setProperty("--fill", PARTS[main].color);
  frame.style.setProperty("--bands", bands(parts));
  frame.ariaSelected = wholeOf(id) === state.selected;
  frame.classList.toggle("dimmed", !currentMatches()[id]);
}

/** Time under a match counts once, however many matches are above it. */
function matchedTime(root) {
  let matched = 0;
  for (const pending = root < 0 ? flame.children(root) : [root]; pending.length; ) {
    const node = pending.pop();
    if (currentMatches()[sums.tree.frames[node]]) matched += sizes[node];
    else for (const child of flame.children(node)) pending.push(child);
  }
  return matched;
}

function renderFlame() {
  byId("flame-section").hidden = !sums.dataset.parents.length;
  const root = zoomedNode();
  partsInFlame = new Set();
  flame.show(sums.tree, sizes, root);
  const words = [root < 0 ? "click a frame to zoom" : `zoomed to ${isolated(titleOf(sums.tree.frames[root]))}`];
  if (!flame.size(root)) words.push(`no ${measureName()} time here`);
  else if (state.search.trim()) words.push(`${percent(matchedTime(root), flame.size(root))} matches`);
  byId("flame-status").textContent = words.join(" \u00b7 ");
  byId("flame-legend").replaceChildren(...legend(partsInFlame));
  byId("reset").hidden = root < 0;
}

function describeFrame(node) {
  const calls = callsOf(sums.tree.row(node));
  const share = `${duration(sizes[node])}, ${percent(sizes[node], flame.size(-1))} of ${isLatency() ? "the latency" : `${measureName()} time`}`;
  return [
    ...functionLines(sums.tree.frames[node]),
    element("div", {}, calls >= 0 ? `${share}, in ${plural(calls, "call")}` : share),
    element("div", {}, describeParts(nodeParts(node))),
  ];
}
