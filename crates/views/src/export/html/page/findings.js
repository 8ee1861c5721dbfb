// The findings, and the way from each to its evidence and back.

function renderFindings() {
  const selection = currentSelection();
  byId("findings-hint").textContent = wideningHint(selection) || CHOICES.flatMap((key) => data.choices[key][state[key]] ?? []).map(isolated).join(", ");
  if (byId("findings").index === (byId("findings").index = selection.index)) return;
  const item = ({ kind, text, command }, at) => {
    const words = element("div", {}, element("p", {}, text), command ? element("code", {}, command) : "");
    const show = element("button", { id: `show-${selection.index}-${at}`, onclick: () => showEvidence([selection.index, at]) }, "Show");
    return element("li", {}, element("span", { className: "kind" }, kind), words, show);
  };
  const items = selection.findings.map(item);
  byId("findings").replaceChildren(...(items.length ? items : [element("li", {}, selection.whyNoFindings)]));
}

/** Repeats the finding at the top of the part that bears it out. */
function renderEvidence() {
  const [finding, note] = [findingAt(state.shown), byId("evidence")];
  note.hidden = !finding;
  if (!finding) return;
  note.firstElementChild.textContent = finding.text;
  const heading = byId(`${finding.part}-section`).firstElementChild;
  if (heading.nextElementSibling !== note) heading.after(note);
}

/** The reader's own choices, which showing evidence may change. A reload forgets them. */
let choiceBeforeEvidence = null;

function showEvidence(shown) {
  choiceBeforeEvidence = { tag: state.tag, thread: state.thread };
  const { id, tag, part, isOfLatency } = findingAt(shown);
  const measure = part === "flame" && isOfLatency && data.latency ? "latency" : MEASURES[0];
  const wanted = { shown, tag: tag ?? state.tag, slow: null, selected: null, zooms: [], search: "", measure };
  change(part === "threads" ? { ...wanted, thread: null } : wanted);
  if (id !== null) select(id, false);
  goToEvidence();
}

function goToEvidence() {
  const { part } = findingAt(state.shown);
  const section = byId(`${part}-section`);
  const table = exhibits[part]?.table;
  table?.reveal(table.rows.findIndex(table.isMarked));
  const graph = { latency: latencyGraph, slowest: slowGraph }[part];
  const frame = graph?.graph && graph.flame.find((node) => wholeOf(graph.graph.frames[node]) === state.selected);
  if (frame) graph.flame.reveal(frame);
  section.querySelector("[tabindex]:not([hidden])")?.focus({ preventScroll: true });
  section.scrollIntoView({ block: "start" });
  section.querySelector(".marked, .frame[aria-selected=true]")?.scrollIntoView({ block: "nearest" });
}

/** Sets the state directly, since `history.back()` fails in a notebook. */
function returnToFinding() {
  const { shown } = state;
  change({ shown: [], ...(choiceBeforeEvidence ?? { tag: data.selections.all[shown[0]].tag }) });
  focusFinding(shown);
}

function focusFinding([selection, at]) {
  const button = byId(`show-${selection}-${at}`);
  button?.focus({ preventScroll: true });
  button?.closest("section").scrollIntoView({ block: "nearest" });
}
