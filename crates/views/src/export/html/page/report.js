// Draws the page from the state.

const work = () => [state.thread, state.tag, state.process, state.isOwnOnly, isLatency()];
const currentSums = memoized(() => new Sums(isLatency() ? data.latency : data.stack, state));
const currentSizes = memoized(() => Float64Array.from(sums.tree.parents, (_, node) => sumOf(nodeParts(node))));
let sums, sizes;

function render() {
  sums = currentSums(work());
  sizes = currentSizes([work(), state.measure, state.withIdle]);
  renderControls();
  renderFindings();
  for (const exhibit of Object.values(exhibits)) exhibit.update();
  renderRoutes();
  renderBreakdown();
  renderLatency();
  renderSlowest();
  renderThreads();
  renderFlame();
  renderFunctions();
  renderInstancesAndLines();
  renderTimeline();
  renderEvidence();
}

function restore() {
  const left = state.shown ?? [];
  readAddress();
  render();
  revealSelected();
  // After the browser has restored its own idea of the place.
  if (String(left) !== String(state.shown)) setTimeout(() => (state.shown.length ? goToEvidence() : focusFinding(left)));
}

document.title = `${data.title} \u2013 yappi_rs`;
byId("title").textContent = byId("title").title = data.title;
byId("notes").append(...data.notes.map((note) => element("li", {}, sentence(note))));
byId("overhead").textContent = data.overheadNote ? `${sentence(data.overheadNote)}.` : "";
if (data.selections.isService) {
  byId("tag").options[0].textContent = "All routes";
} else {
  // A script opens on its threads and calls.
  byId("routes-title").textContent = "Tags";
  byId("notes").after(byId("routes-section"), byId("code"));
}
setUpTheme();
setUpControls();
setUpTimeline();
addEventListener("popstate", restore);
restore();
