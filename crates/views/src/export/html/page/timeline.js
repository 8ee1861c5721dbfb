// The timeline: a lane for each thread and task, with its outer calls over its waits.

const EVENT_ROW = 18;

function renderTimeline() {
  byId("timeline-section").hidden = !data.timeline;
  if (!data.timeline) return;
  const [start, length] = state.span.length ? state.span : [0, data.timeline.length || 1];
  const least = length / Math.max(byId("lanes").clientWidth, 300);
  const used = new Set();

  const inView = (events) => events.filter(([began, took]) => took >= least && began < start + length && began + took > start);
  const block = ([began, took], text, properties) => {
    const [left, right] = [began, began + took].map((moment) => Math.min(Math.max((moment - start) / length, 0), 1) * 100);
    const title = `${text}: ${duration(took)}, from ${duration(began)}`;
    const made = element("button", { title, ariaLabel: title, tabIndex: right - left > 3 ? 0 : -1, ...properties });
    Object.assign(made.style, { left: `${left}%`, width: `${right - left}%` });
    made.onclick = ({ detail }) => detail < 2 && zoomTimeline(began - took / 10, took * 1.2);
    return made;
  };
  const call = (event) => {
    const [, , id, depth] = event;
    const className = `call ${data.whole[id] === state.selected ? "chosen" : ""}`;
    return block(event, titleOf(id), { className, textContent: titleOf(id), style: `top: ${depth * EVENT_ROW}px` });
  };
  const wait = (event) => {
    const [, , name, isGuess] = event;
    used.add(name);
    const text = PARTS[name].label + (isGuess ? " (its start is estimated)" : "");
    return block(event, text, { className: "wait", style: `background: ${PARTS[name].color}` });
  };
  const lane = ({ name, calls, waits }) => {
    const depth = calls.reduce((most, event) => Math.max(most, event[3] + 1), 0);
    const track = element("div", { className: "track", style: `height: ${depth * EVENT_ROW + 10}px` });
    track.append(...inView(calls).map(call), ...inView(waits).map(wait));
    return element("div", { className: "lane" }, element("span", { title: name }, name), track);
  };
  const hadFocus = byId("lanes").contains(document.activeElement);
  byId("lanes").replaceChildren(...data.timeline.lanes.filter(({ thread }) => [null, thread].includes(state.thread)).map(lane));
  if (hadFocus) byId("lanes").focus();
  byId("axis").replaceChildren(...[0, 0.5, 1].map((share) => element("span", {}, duration(Math.round(start + length * share)))));
  byId("timeline-legend").replaceChildren(...legend(used));
  byId("timeline-notes").replaceChildren(...data.timeline.notes.map((note) => element("p", {}, sentence(note))));
  byId("timeline-out").disabled = !state.span.length;
  byId("timeline-out").onclick = () => zoomTimeline(start - length * 1.5, length * 4);
  byId("timeline-in").onclick = () => zoomTimeline(start + length / 4, length / 2);
}

function zoomTimeline(start, length) {
  const spare = data.timeline.length - length;
  change({ span: spare > 0 ? [Math.min(Math.max(start, 0), spare), Math.max(length, 1)].map(Math.round) : [] });
}
