// The timeline: a lane for each thread and task. Only the lanes that are in view are made.

const lanesBox = byId("lanes");
const chosenLanes = memoized(() => {
  const isChosen = (lane) => ["thread", "process"].every((key) => [null, lane[key]].includes(state[key]));
  return data.timeline.lanes.filter(isChosen).map(chosenEvents);
});
let laneViews = [];

function visibleRange() {
  const [start, length] = state.span.length ? state.span : [0, data.timeline.length || 1];
  return { start, length, pixels: Math.max(byId("axis").clientWidth, 50) };
}

const laneViewsFor = memoized(() => {
  const range = visibleRange();
  return chosenLanes(CHOICES.map((key) => state[key])).map((lane) => new LaneView(lane, range)).filter(({ events }) => events.length);
});

function renderTimeline() {
  byId("timeline-section").hidden = !data.timeline;
  if (!data.timeline) return;
  const range = visibleRange();
  laneViews = laneViewsFor([range, CHOICES.map((key) => state[key])]);
  lanesBox.firstElementChild.style.height = `${laneViews.reduce((sum, { height }) => sum + height, 0)}px`;
  drawLanes(true);
  const tick = ({ x, text }) => element("span", { style: `left: ${x}px` }, text);
  byId("axis").replaceChildren(...ticks(range.start, range.length, range.pixels).map(tick));
  const used = new Set();
  for (const { events } of laneViews) for (const { part } of events) used.add(part);
  byId("timeline-legend").replaceChildren(...legend(used));
  const notes = [...(laneViews.length ? [] : ["the chosen work has no events here"]), ...data.timeline.notes];
  byId("timeline-notes").replaceChildren(...notes.map((note) => element("p", {}, sentence(note))));
}

/** Without `isChanged` it keeps the lanes that are drawn already, one of which may have the focus. */
function drawLanes(isChanged) {
  const [space, hadFocus] = [lanesBox.firstElementChild, lanesBox.contains(document.activeElement)];
  let top = 0;
  for (const view of laneViews) {
    const isNear = top < lanesBox.scrollTop + 900 && top + view.height > lanesBox.scrollTop - 300;
    view.element = isNear && ((!isChanged && view.element) || view.draw(top));
    top += view.height;
  }
  const wanted = laneViews.map((view) => view.element).filter(Boolean);
  for (const lane of [...space.children]) if (!wanted.includes(lane)) lane.remove();
  wanted.forEach((lane, at) => space.children[at] === lane || space.insertBefore(lane, space.children[at] ?? null));
  if (hadFocus && !lanesBox.contains(document.activeElement)) lanesBox.focus({ preventScroll: true });
}

function showRange(start, length, isStep = true) {
  const spare = data.timeline.length - length;
  change({ span: spare > 0 ? [Math.min(Math.max(start, 0), spare), Math.max(length, 10)].map(Math.round) : [] }, isStep);
}

/** The moment that is `share` of the way across stays where it is. */
function zoomTimeline(factor, share = 0.5, isStep = true) {
  const { start, length } = visibleRange();
  showRange(start + length * share * (1 - 1 / factor), length / factor, isStep);
}

function panTimeline(share) {
  const { start, length } = visibleRange();
  showRange(start + length * share, length, false);
}

function setUpTimeline() {
  const shareAt = (x) => (x - byId("axis").getBoundingClientRect().left) / visibleRange().pixels;
  const actions = { earlier: () => panTimeline(-0.25), later: () => panTimeline(0.25), in: () => zoomTimeline(2), out: () => zoomTimeline(0.5) };
  for (const [name, action] of Object.entries(actions)) byId(`timeline-${name}`).onclick = action;
  lanesBox.onkeydown = (event) => {
    const action = actions[{ ArrowLeft: "earlier", ArrowRight: "later", "+": "in", "=": "in", "-": "out" }[event.key]];
    if (action && !event.ctrlKey && !event.metaKey && !event.altKey) event.preventDefault(), action();
  };
  const describe = ({ event, lane }) => event && (byId("timeline-readout").textContent = `${describeEvent(event)}. Lane: ${lane}`);
  lanesBox.addEventListener("focusin", ({ target }) => describe(target));

  let drag = null;
  lanesBox.onpointerdown = ({ clientX, button }) => (drag = button ? null : { x: clientX, hasMoved: false });
  lanesBox.onpointermove = ({ clientX, buttons, pointerId }) => {
    if (!drag || !buttons || (!drag.hasMoved && Math.abs(clientX - drag.x) < 5)) return;
    lanesBox.setPointerCapture(pointerId);
    panTimeline((drag.x - clientX) / visibleRange().pixels);
    drag = { x: clientX, hasMoved: true };
  };
  lanesBox.onclick = ({ target, clientX, detail }) => {
    if (detail > 1 || (detail && drag?.hasMoved)) return;
    describe(target);
    if (target.event) showRange(target.event.began - target.event.took / 10, target.event.took * 1.2);
    else if (target.matches("canvas")) zoomTimeline(8, shareAt(clientX));
    else if (target.closest("[title]")) byId("timeline-readout").textContent = target.closest("[title]").innerText.replace("\n", ", ");
  };
  lanesBox.addEventListener("wheel", (event) => {
    const across = event.shiftKey ? event.deltaX || event.deltaY : Math.abs(event.deltaX) > Math.abs(event.deltaY) && event.deltaX;
    if (!event.ctrlKey && !across) return;
    event.preventDefault();
    if (event.ctrlKey) zoomTimeline(2 ** (-event.deltaY / 200), shareAt(event.clientX), false);
    else panTimeline(across / visibleRange().pixels);
  }, { passive: false });
  lanesBox.onscroll = () => drawLanes(false);
  onWidthChange(byId("axis"), () => laneViews[0]?.pixels, renderTimeline);
}
