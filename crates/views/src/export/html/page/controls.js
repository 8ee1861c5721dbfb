// The controls in the page's header.

const THEME_KEY = "yappi_rs theme";

function renderControls() {
  for (const key of CHOICES) byId(key).value = state[key] ?? "";
  for (const button of byId("measure").children) button.ariaPressed = button.value === state.measure;
  byId("cause").value = CAUSES.includes(state.measure) ? state.measure : "";
  [byId("own").checked, byId("idle").checked] = [state.isOwnOnly, state.withIdle];
  if (byId("search").value !== state.search) byId("search").value = state.search;
  const calls = sums.functions.reduce((sum, row) => sum + callsOf(row), 0);
  const facts = [calls >= 0 && (data.isPartial ? "at least " : "") + plural(calls, "call"), state.process === null && state.thread === null && data.processCount > 1 && plural(data.processCount, "process")];
  byId("facts").textContent = facts.filter(Boolean).join(" in ");
}

/** For a control that changes only the call paths and the tables round them, which may be out of view. */
function changeView(changes, isStep = true) {
  change(changes, isStep);
  const isInView = (id) => {
    const { top, bottom } = byId(id).getBoundingClientRect();
    return top < innerHeight - 100 && bottom > 150;
  };
  if (!["threads", "flame", "functions", "timeline", "instances", "lines"].some((id) => isInView(`${id}-section`))) {
    byId(byId("flame-section").hidden ? "functions-section" : "flame-section").scrollIntoView();
  }
}

function search(text) {
  const isStillListed = state.selected !== null && matchesOf(text)[state.selected];
  changeView({ search: text, selected: isStillListed ? state.selected : null }, false);
}

function setUpTheme() {
  const { dataset } = document.documentElement;
  dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  // A sandboxed frame, as in a notebook, may not use the storage.
  try {
    dataset.theme = localStorage.getItem(THEME_KEY) ?? dataset.theme;
  } catch {}
  byId("theme").onclick = () => {
    dataset.theme = dataset.theme === "dark" ? "light" : "dark";
    try {
      localStorage.setItem(THEME_KEY, dataset.theme);
    } catch {}
  };
}

function setUpControls() {
  for (const [key, titles] of Object.entries(data.choices)) {
    byId(key).append(...titles.map((title, index) => new Option(title, index)));
    byId(key).hidden = titles.length < 2;
    byId(key).onchange = ({ target }) => choose(key, target.value === "" ? null : Number(target.value));
  }
  for (const button of byId("measure").children) {
    button.disabled = !MEASURES.includes(button.value);
    if (button.value === "wall" && !data.has.namedClock) button.textContent = "Time";
    button.onclick = () => changeView({ measure: button.value });
  }
  byId("cause").append(...CAUSES.map((name) => new Option(PARTS[name].label, name)));
  byId("cause").hidden = !CAUSES.length;
  byId("cause").onchange = ({ target }) => changeView({ measure: target.value || MEASURES[0] });
  byId("own").onchange = ({ target }) => changeView({ isOwnOnly: target.checked });
  byId("idle").onchange = ({ target }) => changeView({ withIdle: target.checked });
  byId("search").oninput = ({ target }) => search(target.value);
  byId("reset").onclick = () => (flame.box.focus(), change({ zooms: [...state.zooms, "all"] }));
  byId("all-routes").onclick = () => choose("tag", null);
  byId("evidence-back").onclick = returnToFinding;
  addEventListener("keydown", (event) => {
    const isSearching = event.target === byId("search");
    if (event.key === "/" && !isSearching) byId("search").focus();
    else if (event.key !== "Escape") return;
    else if (state.search && (isSearching || !state.zooms.length)) search("");
    else if (state.zooms.length) change({ zooms: state.zooms.slice(0, -1) });
    event.preventDefault();
  });
  // What scrolls into view must not end up beneath the header.
  const header = document.querySelector("header");
  const measureHeader = () => document.documentElement.style.setProperty("--header", `${header.offsetHeight}px`);
  new ResizeObserver(measureHeader).observe(header);
}
