// Sums of the chosen partitions. The rules are those of the model's totals.rs and tree.rs.

const STORED_CAUSES = ["gil", "lock", "sleep", "parked", "io"];

/** A row's time on the stack by part, in the form "tsub" or "ttot". Only own time has idle waiting apart. */
function partsOf(row, form, isLatency) {
  const get = (name, stem = name) => Math.max(row[`${name}_tsub`] ?? 0, form === "ttot" ? (row[`${stem}_ttot`] ?? 0) : 0);
  const [wall, cpu] = [get("wall", "stack"), get("cpu")];
  const idle = form === "tsub" ? row.idle : 0;
  if (isLatency || !data.has.cpu) return { wall, idle };
  if (!data.has.wall) return { cpu };
  const gc = Math.min(get("gc"), cpu);
  const parts = { cpu: cpu - gc, gc };
  let wait = Math.max(wall - cpu, 0);
  for (const cause of data.has.causes ? STORED_CAUSES : []) wait -= parts[cause] = Math.min(get(cause), wait);
  return { ...parts, [data.has.causes ? "preempted" : "wait"]: wait, idle };
}

/** The entries of `parts` that `measure` includes. */
function within(parts, measure, withIdle) {
  const isComputing = (name) => name === "cpu" || name === "gc";
  const isIn = { wall: () => true, latency: () => true, cpu: isComputing, wait: (name) => !isComputing(name) }[measure];
  const kept = ([name]) => (isIn ? isIn(name) : name === measure) && (withIdle || name !== "idle");
  return Object.fromEntries(Object.entries(parts).filter(kept));
}

const sumOf = (parts) => Object.values(parts).reduce((sum, time) => sum + time, 0);

/** `narrowing` is 1 if a thread is chosen, 2 if a tag is, and 3 for both. */
function sumRows(book, partitions, table, narrowing) {
  const rows = new Map();
  const add = (flat, isWanted) => {
    for (let at = 0; at < flat.length; at += 2 + book.columns.length) {
      const key = `${flat[at]} ${flat[at + 1]}`;
      if (!rows.has(key)) rows.set(key, { id: flat[at], other: flat[at + 1] });
      const row = rows.get(key);
      book.columns.forEach((column, offset) => {
        if (isWanted(column)) row[column.name] = (row[column.name] ?? 0) + flat[at + 2 + offset];
      });
    }
  };
  for (const { [table]: { rows: flat, freed } } of partitions) {
    add(flat, () => true);
    add(freed[narrowing - 1] ?? [], (column) => column.isInclusive);
  }
  return [...rows.values()];
}

/** A thread has no callees, so all of its time is its own. */
function sumThreads(book, partitions) {
  const asOwn = ([name, figure]) => [name.replace("stack", "wall").replace("_ttot", "_tsub"), figure];
  const totals = (row) => Object.entries(row).filter(([name]) => !name.endsWith("_tsub"));
  return sumRows(book, partitions, "threads", 0).map((row) => Object.fromEntries(totals(row).map(asOwn)));
}

/** The call paths of some partitions. Parents precede children, and a node's times include its callees. */
class Tree {
  constructor(book, partitions, isOwnOnly) {
    this.names = book.columns.filter((column) => !column.isInclusive).map((column) => column.name);
    const width = this.names.length;
    const own = new Float64Array(book.parents.length * width);
    for (const { paths } of partitions) {
      for (let at = 0; at < paths.length; at += 1 + width) {
        for (let column = 0; column < width; column++) own[paths[at] * width + column] += paths[at + 1 + column];
      }
    }
    Object.assign(this, { book, parents: [], frames: [], sources: [], figures: new Float64Array(own.length) });
    /** For each node of the book (see book.rs): its node in this tree, or its nearest caller's, or -1. */
    this.placed = new Int32Array(book.parents.length);
    const known = new Map();
    book.frames.forEach((frame, source) => {
      const parent = this.placed[book.parents[source]] ?? -1;
      const isLeadIn = parent < 0 && book === data.stack && !own.subarray(source * width, (source + 1) * width).some(Boolean);
      const isHidden = isLeadIn || (isOwnOnly && data.functions[frame].isLibrary);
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
    const parts = partsOf(this.row(node), "tsub", this.book === data.latency);
    return this.awaiting[node] ? { wall: parts.wall - this.awaiting[node], await: this.awaiting[node] } : parts;
  }
}

/** Everything that depends on which work is chosen. */
class Sums {
  constructor(book, { thread, tag, process, isOwnOnly }) {
    const among = (partitions, key, choice) => partitions.filter((partition) => choice === null || partition[key] === choice);
    const ofAllThreads = (book) => among(among(book.partitions, "tag", tag), "process", process);
    const partitions = among(ofAllThreads(book), "thread", thread);
    for (const table of ["functions", "instances", "edges", "lines"]) {
      this[table] = sumRows(book, partitions, table, (thread !== null) + 2 * (tag !== null));
    }
    this.threads = sumThreads(data.stack, ofAllThreads(data.stack));
    this.tree = new Tree(book, partitions, isOwnOnly);
    this.book = book;
  }
}
