// The list of routes, the chosen requests' latency, and the slowest of them.

const latencyGraph = new LatencyGraph("latency");
const slowGraph = new LatencyGraph("slow-paths");
const slowest = new Table("slowest");
byId("slowest-section").append(byId("slow-request"));
byId("latency-legend").append(...LatencyGraph.legend());

function renderRoutes() {
  const { table, section } = exhibits.routes;
  byId("all-routes").hidden = state.tag === null;
  if (!section.hidden && !table.isChosen(table.rows[table.cursor] ?? { choice: null })) table.reveal();
}

function renderLatency() {
  const selection = currentSelection();
  byId("latency-section").hidden = !selection.latency;
  if (!selection.latency) return;
  const requests = selection.requests ?? 1;
  byId("latency-hint").textContent = selection.requests === null ? "" : `${requests > 1 ? "the mean " : ""}${describeRequests(selection)}`;
  latencyGraph.show(selection.latency, requests);
}

function renderSlowest() {
  const selection = currentSelection();
  const { slowest: indices, slowCount, requests, index } = selection;
  const all = data.selections.slowRequests;
  const canBeKept = data.selections.isService && requests !== null;
  byId("slowest-section").hidden = !indices.length && !canBeKept;
  slowest.box.hidden = byId("slow-request").hidden = !indices.length;
  const lack = all.length ? "none of these was kept" : "none was kept; record with --keep-slowest 3";
  const cut = slowCount > indices.length ? `${indices.length} of the ${count(slowCount)} kept` : "";
  byId("slowest-hint").textContent = !slowCount ? lack : wideningHint(selection) || cut;
  const chosen = indices.includes(state.slow) ? state.slow : indices[0];
  slowest.show({
    columns: [
      timeColumn("Took", "took", (at) => all[at].took),
      timeColumn("Into the run", "began", (at) => all[at].began, 1),
      textColumn(data.selections.isService ? "Route" : "Tag", (at) => all[at].tag),
    ],
    rows: indices,
    subject: index,
    isChosen: (at) => at === chosen,
    onChoose: (at) => change({ slow: at }),
  });
  byId("slow-paths").hidden = !all[chosen]?.graph;
  if (all[chosen]?.graph) slowGraph.show(all[chosen].graph, 1);
}
