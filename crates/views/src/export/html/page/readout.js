// Text that has no room where it belongs: a tooltip for the pointer, and a line of figures for everyone.

function showTooltip(pointer, ...lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = false;
  tooltip.replaceChildren(...lines);
  tooltip.style.left = `${Math.max(0, Math.min(pointer[0] + 14, innerWidth - tooltip.offsetWidth - 20))}px`;
  tooltip.style.top = `${Math.min(pointer[1] + 16, innerHeight - tooltip.offsetHeight - 4)}px`;
}

const hideTooltip = () => (byId("tooltip").hidden = true);

const functionLines = (id) => [element("b", {}, titleOf(id)), element("div", { className: "place" }, data.functions[id].place)];

/** An entry of a `dl`. */
const labelled = (label, value) => element("div", {}, element("dt", {}, label), element("dd", {}, value));
