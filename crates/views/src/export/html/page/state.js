// The reader's choices. They are kept in the URL fragment, so that Back and reload restore them.

const isMeasured = (name) => data.stack.columns.some((column) => column.name === `${name}_tsub`);
const CAUSES = ["gc", ...STORED_CAUSES, "preempted"].filter(
  (name) => name === data.measure || (name === "preempted" ? data.has.causes : isMeasured(name)),
);
const MEASURES = [
  ...Object.entries({ wall: data.has.wall, cpu: data.has.cpu, wait: data.has.wall && data.has.cpu, latency: data.latency })
    .flatMap(([name, isThere]) => (isThere ? [name] : [])),
  ...CAUSES,
];

const indexInto = (list) => (text) => (/^\d+$/.test(text) && Number(text) < list.length ? Number(text) : null);
const findingAt = ([selection, at]) => data.selections.all[Number(selection)]?.findings[Number(at)];
const isZoom = (step) => indexInto({ s: data.stack, l: data.latency }[step[0]]?.parents ?? [])(step.slice(1)) !== null;

/** Each field's default, and a parser for its text in the URL, which anyone may have edited. */
const FIELDS = {
  thread: [null, indexInto(data.choices.thread)],
  tag: [null, indexInto(data.choices.tag)],
  process: [null, indexInto(data.choices.process)],
  measure: [MEASURES.includes(data.measure) ? data.measure : (MEASURES[0] ?? "wall"), (text) => MEASURES.find((name) => name === text)],
  isOwnOnly: [false, (text) => text === "true"],
  withIdle: [false, (text) => text === "true"],
  search: ["", (text) => text],
  selected: [null, indexInto(data.functions)],
  /** Each zoom is "s" (stack dataset) or "l" (latency dataset) plus a node index, or "all" for the whole graph. */
  zooms: [[], (text) => text.split(",").filter((step) => step === "all" || isZoom(step))],
  /** For each table that has been sorted: its id, the column, and "up" or "down". */
  sorts: [[], (text) => text.split(",")],
  slow: [null, indexInto(data.selections.slowRequests)],
  /** The finding whose evidence is marked: the index of its selection, and its own. */
  shown: [[], (text) => (findingAt(text.split(",")) ? text.split(",").map(Number) : null)],
  /** The start and length of the timeline's visible range. */
  span: [[], (text) => (/^\d+,[1-9]\d*$/.test(text) ? text.split(",").map(Number) : null)],
};

const state = {};

function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const [name, [first, read]] of Object.entries(FIELDS)) state[name] = (given.has(name) ? read(given.get(name)) : null) ?? first;
}

function writeAddress(isStep) {
  const changed = Object.entries(FIELDS).filter(([name, [first]]) => String(state[name]) !== String(first));
  const address = `#${new URLSearchParams(changed.map(([name]) => [name, state[name]]))}`;
  try {
    if (address !== (location.hash || "#")) history[isStep ? "pushState" : "replaceState"](null, "", address);
  } catch {
    // The History API throws in a notebook's iframe, which has no URL of its own.
  }
}

/** Updates the state and redraws. With `isStep`, adds a history entry, so that Back undoes the change. */
function change(changes, isStep = true) {
  const focused = document.activeElement.closest("#content *");
  const top = focused?.getBoundingClientRect().top;
  Object.assign(state, changes);
  writeAddress(isStep);
  render();
  // What the reader is using stays in its place, though the parts above it change their heights.
  if (focused?.offsetParent) scrollBy(0, focused.getBoundingClientRect().top - top);
}
