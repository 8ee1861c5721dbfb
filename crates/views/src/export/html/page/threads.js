// The table of threads.

const threadTable = new Table("threads");
const threadParts = (row) => within(partsOf(row, "tsub"), isLatency() ? "wall" : state.measure, true);

function renderThreads() {
  const busy = (row) => sumOf(within(threadParts(row), "wall", state.withIdle));
  const rows = sums.threads.toSorted((a, b) => busy(b) - busy(a));
  byId("thread-count").textContent = count(rows.length);
  byId("threads-section").hidden = !rows.length;
  const used = rows.flatMap((row) => Object.entries(threadParts(row)).flatMap(([name, time]) => (time ? [name] : [])));
  byId("threads-legend").replaceChildren(...legend(new Set(used)));
  const columns = [
    textColumn("Thread", (row) => data.choices.thread[row.id]),
    { ...barColumn(rows, threadParts), rank: 0, least: 80, width: 600 },
    ...clockColumns("tsub"),
    ...(rows.some((row) => row.idle) ? [timeColumn("Idle", "idle", (row) => row.idle, 2)] : []),
  ];
  threadTable.show({
    columns,
    rows,
    subject: [state.tag, state.process, state.measure],
    onChoose: (row) => toggle("thread", row.id),
    isChosen: (row) => row.id === state.thread,
  });
}
