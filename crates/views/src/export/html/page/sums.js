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
function sumRows(dataset, partitions, table, narrowing) {
  const rows = new Map();
  const add = (flat, isWanted) => {
    for (let at = 0; at < flat.length; at += 2 + dataset.columns.length) {
      const key = `${flat[at]} ${flat[at + 1]}`;
      if (!rows.has(key)) rows.set(key, { id: flat[at], other: flat[at + 1] });
      const row = rows.get(key);
      dataset.columns.forEach((column, offset) => {
        if (isWanted(column)) row[column.name] = (row[column.name] ?? 0) + flat[at + 2 + offset];
      });
    }
  };
  for (const { [table]: { rows: flat, outermost } } of partitions) {
    add(flat, () => true);
    add(outermost[narrowing - 1] ?? [], (column) => column.isInclusive);
  }
  return [...rows.values()];
}

/** A thread has no callees, so all of its time is its own. */
function sumThreads(dataset, partitions) {
  const asOwn = ([name, figure]) => [name.replace("stack", "wall").replace("_ttot", "_tsub"), figure];
  const totals = (row) => Object.entries(row).filter(([name]) => !name.endsWith("_tsub"));
  return sumRows(dataset, partitions, "threads", 0).map((row) => Object.fromEntries(totals(row).map(asOwn)));
}

/** Everything that the page sums, which depends on which work is chosen. */
class Sums {
  constructor(dataset, { thread, tag, process, isOwnOnly }) {
    const among = (partitions, key, choice) => partitions.filter((partition) => choice === null || partition[key] === choice);
    const ofAllThreads = (dataset) => among(among(dataset.partitions, "tag", tag), "process", process);
    const partitions = among(ofAllThreads(dataset), "thread", thread);
    for (const table of ["functions", "instances", "edges", "lines"]) {
      this[table] = sumRows(dataset, partitions, table, (thread !== null) + 2 * (tag !== null));
    }
    this.threads = sumThreads(data.stack, ofAllThreads(data.stack));
    const wholeTree = new Tree(dataset, partitions, false);
    this.tree = isOwnOnly ? new Tree(dataset, partitions, true) : wholeTree;
    this.dataset = dataset;
    if (!dataset.hasEveryPath) return;
    const totals = wholeTree.totals();
    for (const row of this.functions) row.inGraph = totals.get(totalKey(row.id));
    for (const row of this.instances) row.inGraph = totals.get(instanceKey(row.id));
    for (const row of this.edges) row.inGraph = totals.get(totalKey(row.id, row.other));
  }
}
