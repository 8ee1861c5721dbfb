// The breakdown as a bar, above its table.

/** What the breakdown and the latency graph are of. */
function describeRequests(selection) {
  const { requests, allRequests } = selection;
  if (wideningHint(selection)) return wideningHint(selection);
  if (requests === null) return state.thread === null && state.tag === null ? "of the main thread" : "of the chosen work";
  const tag = state.tag === null ? "" : ` of ${isolated(data.choices.tag[state.tag])}`;
  if (allRequests !== null) return `in the ${count(requests)} recorded of ${plural(allRequests, "request")}${tag}`;
  return `in ${plural(requests, data.selections.isService ? "request" : "run")}${tag}`;
}

function renderBreakdown() {
  const selection = currentSelection();
  const { table, content } = exhibits.breakdown;
  if (!content) return;
  const segment = ({ kind, share, row: at }) => {
    const row = content.rows[at];
    const name = row && row.id !== null ? `${kind}: ${isolated(nameOf(row.id))}` : kind;
    const text = `${Math.round(share * 100)}% ${name}`;
    const style = `flex-grow: ${share}; background: ${PARTS[kind].color}`;
    return element("span", { style, title: text, onclick: () => row && table.reveal(table.rows.indexOf(row)) }, share > 0.08 ? text : "");
  };
  byId("breakdown-bar").replaceChildren(...selection.shares.map(segment));
  const kinds = [...Map.groupBy(selection.shares, ({ kind }) => kind)];
  const sums = kinds.map(([kind, parts]) => [PARTS[kind], parts.reduce((sum, { share }) => sum + share, 0)]);
  const entry = ([{ label, color }, share]) => swatch({ label: `${label} ${Math.round(share * 100)}%`, color });
  byId("breakdown-legend").replaceChildren(...sums.filter(([, share]) => share >= 0.005).sort(([, a], [, b]) => b - a).map(entry));
  byId("breakdown-hint").textContent = describeRequests(selection);
}
