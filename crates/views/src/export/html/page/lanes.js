// One lane of the timeline: its waits above its calls. See timeline.rs for the events.

const EVENT_ROW = 18;
/** An event with fewer pixels is drawn as density, and not by itself. */
const NARROWEST_EVENT = 3;

/** The lane's events in the chosen work, with each call's depth. */
function chosenEvents({ name, calls, waits }) {
  const isChosen = ([, , tag]) => state.tag === null || tag === state.tag;
  const ends = [];
  const call = ([began, took, tag, id]) => {
    while (ends.at(-1) <= began) ends.pop();
    return { began, took, tag, id, row: ends.push(Math.min(began + took, ends.at(-1) ?? Infinity)) };
  };
  const wait = ([began, took, tag, part, holder, isGuess]) => ({ began, took, tag, part, holder, isGuess, row: 0 });
  const events = [...waits.filter(isChosen).map(wait), ...calls.filter(isChosen).map(call)];
  return { name, events };
}

const tagTitle = (tag) => (data.untagged === tag ? null : data.choices.tag[tag]);

function eventName({ id, part, holder }) {
  if (id !== undefined) return titleOf(id);
  const { label } = PARTS[part];
  return typeof holder === "number" ? `${label}, held by ${isolated(data.choices.thread[holder])}` : label;
}

function describeEvent(event) {
  const [route, guess] = [tagTitle(event.tag), event.isGuess ? " (estimated)" : ""];
  return `${isolated(eventName(event))}: ${duration(event.took)}, from ${duration(event.began)}${guess}${route ? `, in ${isolated(route)}` : ""}`;
}

/** A lane as it is in the visible range, which is `pixels` wide. */
class LaneView {
  constructor({ name, events }, { start, length, pixels }) {
    Object.assign(this, { name, start, pixels, scale: pixels / length });
    this.events = events.filter(({ began, took }) => began < start + length && began + took > start);
    // The height goes by the whole lane, so that panning leaves it alone. Calls that are deeper still share one row.
    const deepest = (test) => events.reduce((most, event) => (test(event) ? Math.max(most, event.row) : most), 0);
    this.lastRow = Math.min(deepest((event) => this.isWide(event)) + 1, deepest(() => true));
    this.height = Math.max(this.lastRow + 1, 2) * EVENT_ROW + 5;
  }

  isWide({ took }) {
    return took * this.scale >= NARROWEST_EVENT;
  }

  edges({ began, took }) {
    return [began, began + took].map((moment) => Math.min(Math.max((moment - this.start) * this.scale, 0), this.pixels));
  }

  label() {
    const routes = [...new Set(this.events.map(({ tag }) => tag))].map(tagTitle).filter(Boolean);
    const route = routes.length > 1 ? plural(routes.length, data.selections.isService ? "route" : "tag") : (routes[0] ?? "");
    return element("div", { title: this.name }, element("bdi", {}, this.name), element("bdi", { className: "hint" }, route));
  }

  button(event) {
    const [[left, right], title] = [this.edges(event), describeEvent(event)];
    const className = event.part ? "wait" : `call ${wholeOf(event.id) === state.selected ? "chosen" : ""}`;
    const style = `left: ${left}px; width: ${right - left}px; top: ${event.row * EVENT_ROW}px`;
    const made = element("button", { event, lane: this.name, className, style, title, ariaLabel: title, tabIndex: right - left > 30 ? 0 : -1 });
    if (event.part) made.style.background = PARTS[event.part].color;
    if (right - left > 24) made.textContent = eventName(event);
    return made;
  }

  /** Each pixel is as strong as the share of it that narrow events cover, in the colour of those that cover the most. */
  density(events) {
    const canvas = element("canvas", { width: this.pixels, height: this.height - 5, title: "Many short events. Click to zoom in" });
    const pen = canvas.getContext("2d");
    for (const [row, inRow] of Map.groupBy(events, (event) => Math.min(event.row, this.lastRow))) {
      const covers = [...Map.groupBy(inRow, ({ part }) => part ?? "wall")].map(([part, alike]) => {
        const cover = new Float32Array(this.pixels + 1);
        for (const [left, right] of alike.map((event) => this.edges(event))) {
          for (let x = Math.floor(left); x < right; x++) cover[x] += Math.min(right, x + 1) - Math.max(left, x);
        }
        return { part, cover };
      });
      for (let x = 0; x < this.pixels; x++) {
        const all = covers.reduce((sum, { cover }) => sum + cover[x], 0);
        if (!all) continue;
        pen.fillStyle = PARTS[covers.reduce((most, it) => (it.cover[x] > most.cover[x] ? it : most)).part].color;
        pen.globalAlpha = 0.3 + 0.7 * Math.min(all, 1);
        pen.fillRect(x, row * EVENT_ROW, 1, EVENT_ROW - 1);
      }
    }
    return canvas;
  }

  draw(top) {
    const { true: wide = [], false: narrow = [] } = Object.groupBy(this.events, (event) => this.isWide(event));
    const track = element("div", { className: "track" }, ...(narrow.length ? [this.density(narrow)] : []));
    for (const event of wide) track.append(this.button(event));
    return element("div", { className: "lane", style: `top: ${top}px; height: ${this.height}px` }, this.label(), track);
  }
}
