// The data, and helpers to format it. Names from the profile reach the page only as text nodes.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ABSENT = "-";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Must give the same text as `duration` in units.rs. */
function duration(ns) {
  if (Number.isNaN(ns)) return ABSENT;
  if (ns < 1000) return ns ? `${ns} ns` : "0";
  const [scale, unit] = ns >= 999.5e6 ? [1e9, "s"] : ns >= 999.5e3 ? [1e6, "ms"] : [1e3, "us"];
  const decimals = (ns < (scale * 9995) / 100) + (ns < (scale * 9995) / 1000);
  const step = scale / 10 ** decimals;
  return `${((Math.floor((ns + step / 2) / step) * step) / scale).toFixed(decimals)} ${unit}`;
}

/** Parses a formatted value, such as "1.5 ms" or "1,200", into a number to sort by. */
function sizeOf(figure) {
  const scale = { us: 1e3, ms: 1e6, s: 1e9 }[figure.match(/[a-z]+/)?.[0]] ?? 1;
  return parseFloat(figure.replace(/[,~]/g, "")) * scale;
}

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
const percent = (part, whole) => `${((part / (whole || 1)) * 100).toFixed(1)}%`;
const SPELLINGS = new Map(Object.entries({ cpu: "CPU", gil: "GIL", gc: "GC", io: "I/O", p50: "p50", p90: "p90", p99: "p99" }));
const sentence = (text) => SPELLINGS.get(text) ?? text[0].toUpperCase() + text.slice(1);
const nameOf = (id) => data.functions[id].name;
const titleOf = (id) => nameOf(id) + (data.functions[id].instance === null ? "" : ` [${data.functions[id].instance}]`);
const wholeOf = (id) => data.functions[id].whole;
/** Keeps a right-to-left name from taking in the figures beside it. */
const isolated = (text) => (/[^ -~]/.test(text) ? `\u2068${text}\u2069` : text);
const PARTS = Object.fromEntries(data.parts.map((part) => [part.name, part]));

const swatch = ({ label, color }) => element("span", {}, element("i", { style: `background: ${color}` }), label);
const legend = (names) => data.parts.filter(({ name }) => names.has(name)).map(swatch);

/** A background with a band for each part's share. */
function bands(parts) {
  const whole = Object.values(parts).reduce((sum, time) => sum + time, 0);
  let start = 0;
  const band = ([name, time]) => `${PARTS[name].color} ${start}% ${(start += (time / whole) * 100)}%`;
  return whole ? `linear-gradient(to right, ${Object.entries(parts).filter(([, time]) => time).map(band)})` : "none";
}

function describeParts(parts) {
  const known = Object.entries(parts).filter(([, time]) => time).sort(([, a], [, b]) => b - a);
  return known.map(([name, time]) => `${PARTS[name].label} ${duration(time)}`).join(" \u00b7 ");
}

/** Memoizes `compute`: it runs again only when the key changes. */
function memoized(compute) {
  let [known, result] = [null, null];
  return (key) => (known === (known = JSON.stringify(key)) ? result : (result = compute()));
}

/** Calls `redraw` whenever the element is not as wide as it was drawn for, as when it is shown or the window changes. */
function onWidthChange(box, drawnFor, redraw) {
  new ResizeObserver(() => box.clientWidth !== drawnFor() && requestAnimationFrame(redraw)).observe(box);
}
