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
  return parseFloat(figure.replaceAll(",", "")) * scale;
}

const count = (number) => number.toLocaleString("en-US");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, whole) => `${((part / (whole || 1)) * 100).toFixed(1)}%`;
const SPELLINGS = new Map(Object.entries({ cpu: "CPU", gil: "GIL", gc: "GC", io: "I/O", p50: "p50", p90: "p90", p99: "p99" }));
const sentence = (text) => SPELLINGS.get(text) ?? text[0].toUpperCase() + text.slice(1);
const nameOf = (id) => data.functions[id].name;
const titleOf = (id) => nameOf(id) + (data.functions[id].instance === null ? "" : ` [${data.functions[id].instance}]`);
const PARTS = Object.fromEntries(data.parts.map((part) => [part.name, part]));

/** For each function, whether it matches every word. `*` and `?` are wildcards; a dot may skip submodules. */
function matchesOf(search) {
  const special = { "*": ".*", "?": ".", ".": "\\.(?:\\S*\\.)?" };
  const pattern = (word) => word.replace(/\*+/g, "*").replace(/[\\^$.*+?()[\]{}|]/g, (sign) => special[sign] ?? `\\${sign}`);
  const words = search.split(/\s+/).map((word) => new RegExp(pattern(word.replace(/^\*+/, "")), "i"));
  return data.functions.map(({ module, place }, id) => {
    const modules = module === "__main__" ? [module, place.replace(/\.py:\d+$/, "")] : [module];
    const texts = [...modules.map((name) => `${name}.${titleOf(id)}`), `(${place})`];
    return words.every((word) => texts.some((text) => word.test(text)));
  });
}

function legend(names) {
  const entry = ({ label, color }) => element("span", {}, element("i", { style: `background: ${color}` }), label);
  return data.parts.filter(({ name }) => names.has(name)).map(entry);
}

/** A background with a band for each part's share. */
function bands(parts) {
  const whole = Object.values(parts).reduce((sum, time) => sum + time, 0);
  let start = 0;
  const band = ([name, time]) => `${PARTS[name].color} ${start}% ${(start += (time / whole) * 100)}%`;
  return whole ? `linear-gradient(to right, ${Object.entries(parts).filter(([, time]) => time).map(band)})` : "none";
}

function breakdown(parts) {
  const known = Object.entries(parts).filter(([, time]) => time).sort(([, a], [, b]) => b - a);
  return known.map(([name, time]) => `${PARTS[name].label} ${duration(time)}`).join(" \u00b7 ");
}
