const percent = (frame, name) => parseFloat(frame.getAttribute(name));
const frames = [...document.querySelectorAll(".frame")].map((node) => ({
  node, x: percent(node, "x"), width: percent(node, "width"), name: node.firstChild.textContent.toLowerCase(),
  label: node.lastChild.textContent,
}));
const trail = [];

function zoom() {
  const { x, width } = trail.at(-1) ?? { x: 0, width: 100 };
  for (const frame of frames) {
    const left = Math.max(frame.x - x, 0);
    const right = Math.min(frame.x + frame.width - x, width);
    frame.node.setAttribute("x", `${(left / width) * 100}%`);
    frame.node.setAttribute("width", `${(Math.max(right - left, 0) / width) * 100}%`);
  }
  fitLabels();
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
  if (event.key === "Escape") zoom(trail.pop());
  if (event.key !== "/") return;
  event.preventDefault();
  const wanted = (prompt("Mark the frames that contain:") ?? "").toLowerCase();
  for (const { node, name } of frames) node.classList.toggle("faded", !name.includes(wanted));
});
document.getElementById("hint").textContent = "Click to zoom, Escape to go back, / to search";
if (window === window.top) document.documentElement.setAttribute("width", "100%");
addEventListener("resize", fitLabels);
fitLabels();
