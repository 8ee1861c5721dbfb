/** The latency of some requests, with library frames folded. See graph.rs. */
class LatencyGraph {
  /** A narrower frame has no room for its time. */
  static NARROWEST_WITH_TIME = 130;

  constructor(id) {
    Object.assign(this, { status: byId(`${id}-status`), zooms: [] });
    this.flame = new Flame(byId(id), {
      mostRows: 26,
      fillFrame: (...frame) => this.fillFrame(...frame),
      describe: (node) => [...functionLines(this.graph.frames[node]), element("div", {}, this.figure(node))],
      onChoose: (node) => this.zoom(node === this.flame.root ? this.zooms.slice(0, -1) : [...this.zooms, node]),
    });
    byId(id).addEventListener("keydown", (event) => {
      if (event.key !== "Escape" || !this.zooms.length) return;
      event.stopPropagation();
      this.zoom(this.zooms.slice(0, -1));
    });
  }

  /** Times are divided among `requests`. */
  show(graph, requests) {
    Object.assign(this, { zooms: graph === this.graph ? this.zooms : [], graph, requests });
    this.zoom(this.zooms);
  }

  zoom(zooms) {
    this.zooms = zooms;
    const root = zooms.at(-1) ?? -1;
    this.flame.show(this.graph, this.graph.times, root);
    const reset = element("button", { onclick: () => (this.zoom([]), this.flame.box.focus()) }, "Reset zoom");
    const zoomed = () => [element("span", {}, `zoomed to ${isolated(titleOf(this.graph.frames[root]))}: ${this.figure(root)}`), reset];
    this.status.replaceChildren(...(root < 0 ? [] : zoomed()));
  }

  time(node) {
    return duration(Math.floor(this.graph.times[node] / this.requests));
  }

  figure(node) {
    return `${this.time(node)}${this.requests > 1 ? " for each request" : ""}, ${percent(this.graph.times[node], this.flame.size(-1))}`;
  }

  fillFrame(frame, node, pixels) {
    const id = this.graph.frames[node];
    const { isAwaiting, isOperation, isCode, isLibrary } = data.functions[id];
    const part = isAwaiting ? "await" : isOperation ? "io" : isCode && !isLibrary ? "cpu" : "idle";
    frame.style.setProperty("--fill", PARTS[part].color);
    frame.classList.add("timed");
    frame.append(element("bdi", {}, titleOf(id)));
    if (pixels > LatencyGraph.NARROWEST_WITH_TIME) frame.append(element("span", {}, this.time(node)));
    frame.ariaLabel = titleOf(id);
    frame.ariaSelected = wholeOf(id) === state.selected;
    frame.classList.toggle("dimmed", !currentMatches()[id]);
  }

  static legend() {
    const entries = { cpu: "your code", idle: "library code", io: "query or outside call", await: "awaiting" };
    return Object.entries(entries).map(([part, label]) => swatch({ label, color: PARTS[part].color }));
  }
}
