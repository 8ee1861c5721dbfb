/** A key for a function's total, for an edge's with `caller`, or for an instance's. Instances have separate keys, since an instance's id can equal its function's. */
const totalKey = (id, caller = -1) => (caller + 2) * data.functions.length + id;
const instanceKey = (id) => totalKey(id, -2);

/** The call paths of some partitions. Parents precede children, and a node's times include its callees. */
class Tree {
  constructor(dataset, partitions, isOwnOnly) {
    this.names = dataset.columns.filter((column) => !column.isInclusive).map((column) => column.name);
    const width = this.names.length;
    const own = new Float64Array(dataset.parents.length * width);
    for (const { paths } of partitions) {
      for (let at = 0; at < paths.length; at += 1 + width) {
        for (let column = 0; column < width; column++) own[paths[at] * width + column] += paths[at + 1 + column];
      }
    }
    Object.assign(this, { dataset, parents: [], frames: [], sources: [], figures: new Float64Array(own.length) });
    /** For each node of the dataset (see dataset.rs): its node in this tree, or its nearest caller's, or -1. */
    this.placed = new Int32Array(dataset.parents.length);
    const known = new Map();
    dataset.frames.forEach((frame, source) => {
      const parent = this.placed[dataset.parents[source]] ?? -1;
      const isEmptyRoot = parent < 0 && dataset === data.stack && !own.subarray(source * width, (source + 1) * width).some(Boolean);
      const isHidden = isEmptyRoot || (isOwnOnly && data.functions[frame].isLibrary);
      const key = (parent + 1) * data.functions.length + frame;
      if (!isHidden && !known.has(key)) {
        known.set(key, this.parents.push(parent) - 1);
        this.frames.push(frame);
        this.sources.push(source);
      }
      const node = (this.placed[source] = isHidden ? parent : known.get(key));
      // Column 0 is the call count, which a hidden node does not pass to its caller.
      for (let column = Number(isHidden); node >= 0 && column < width; column++) {
        this.figures[node * width + column] += own[source * width + column];
      }
    });
    this.awaiting = new Float64Array(this.parents.length);
    for (let node = this.parents.length - 1; node >= 0; node--) {
      const parent = this.parents[node];
      if (data.functions[this.frames[node]].isAwaiting) this.awaiting[node] = this.figures[node * width + 1];
      if (parent < 0) continue;
      this.awaiting[parent] += this.awaiting[node];
      for (let column = 1; column < width; column++) this.figures[parent * width + column] += this.figures[node * width + column];
    }
  }

  row(node) {
    const row = {};
    this.names.forEach((name, column) => (row[name] = this.figures[node * this.names.length + column]));
    return row;
  }

  parts(node) {
    const parts = partsOf(this.row(node), "tsub", this.dataset === data.latency);
    return this.awaiting[node] ? { wall: parts.wall - this.awaiting[node], await: this.awaiting[node] } : parts;
  }

  /**
   * Each function's, instance's and edge's figures with callees, as the sum of its outermost frames.
   * The keys are those of `totalKey`. The graph and the tables so give one figure, whatever is left out.
   */
  totals() {
    const [totals, open, width] = [new Map(), new Map(), this.names.length];
    const children = Map.groupBy(this.parents.keys(), (node) => this.parents[node]);
    const keysOf = (node) => {
      const [id, caller] = [this.frames[node], this.frames[this.parents[node]]];
      const edge = caller === undefined ? [] : [totalKey(wholeOf(id), wholeOf(caller))];
      return [totalKey(wholeOf(id)), ...edge, ...(data.functions[id].instance === null ? [] : [instanceKey(id)])];
    };
    // A node is pending once to be entered, and then as its keys, to be left.
    for (const pending = [...(children.get(-1) ?? [])]; pending.length; ) {
      const node = pending.pop();
      if (Array.isArray(node)) {
        for (const key of node) open.set(key, open.get(key) - 1);
        continue;
      }
      const keys = keysOf(node);
      for (const key of keys) {
        open.set(key, (open.get(key) ?? 0) + 1);
        if (open.get(key) > 1) continue;
        const sum = totals.get(key) ?? totals.set(key, {}).get(key);
        this.names.forEach((name, column) => (sum[name] = (sum[name] ?? 0) + this.figures[node * width + column]));
      }
      pending.push(keys);
      for (const child of children.get(node) ?? []) pending.push(child);
    }
    return totals;
  }
}
