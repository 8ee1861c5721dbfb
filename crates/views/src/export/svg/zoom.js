const percent = (frame, name) => parseFloat(frame.getAttribute(name));
const frames = [...document.querySelectorAll(".frame")].map((node) => ({
  node, x: percent(node, "x"), width: percent(node, "width"), name: node.firstChild.textContent.split("\n")[0].toLowerCase(),
  label: node.lastChild.textContent,
}));
const trail = [];
let wanted = "";

function zoom() {
  const { x, width } = trail.at(-1) ?? { x: 0, width: 100 };
  for (const frame of frames) {
    const left = Math.max(frame.x - x, 0);
    const right = Math.min(frame.x + frame.width - x, width);
    frame.node.setAttribute("x", `${(left / width) * 100}%`);
    frame.node.setAttribute("width", `${(Math.max(right - left, 0) / width) * 100}%`);
  }
  fitLabels();
  search(wanted);
}

/** Fades the other frames, and says how much of what is in view lies in or beneath a match. */
function search(text) {
  wanted = text;
  const matches = ({ name }) => name.includes(wanted.toLowerCase());
  for (const frame of frames) frame.node.classList.toggle("faded", !matches(frame));
  const spans = frames.filter(matches).map(({ node }) => [percent(node, "x"), percent(node, "width")]);
  let [share, end] = [0, 0];
  for (const [x, width] of spans.filter(([, width]) => width > 0).sort(([a], [b]) => a - b)) {
    share += Math.max(x + width - Math.max(x, end), 0);
    end = Math.max(end, x + width);
  }
  const help = "Click to zoom, Escape to go back, / to search";
  document.getElementById("hint").textContent = wanted ? `${share.toFixed(1)}% matches \u2068${wanted}\u2069; Escape clears` : help;
}

/** Drops the values (after two spaces) from labels that do not fit, since a clipped number would mislead. */
function fitLabels() {
  const pixels = document.documentElement.getBoundingClientRect().width / 102;
  for (const { node, label } of frames) {
    const text = label.length * 7 < percent(node, "width") * pixels ? label : label.replace(/  \d.*$/, "");
    if (node.lastChild.textContent !== text) node.lastChild.textContent = text;
  }
}

for (const frame of frames) {
  frame.node.onclick = (event) => event.detail < 2 && zoom(trail.push(frame));
}
addEventListener("keydown", (event) => {
  if (event.key === "Escape") wanted ? search("") : zoom(trail.pop());
  if (event.key !== "/") return;
  event.preventDefault();
  search(prompt("Mark the frames that contain:") ?? wanted);
});
search("");
if (window === window.top) document.documentElement.setAttribute("width", "100%");
addEventListener("resize", fitLabels);
fitLabels();
