/** Round moments in a range of nanoseconds, each with a label that has enough digits to tell it from the next. */
function ticks(start, length, pixels) {
  const end = start + length;
  const [scale, unit] = end >= 1e9 ? [1e9, "s"] : end >= 1e6 ? [1e6, "ms"] : end >= 1e3 ? [1e3, "us"] : [1, "ns"];
  for (let power = 1; ; power *= 10) {
    const label = (moment) => `${(moment / scale).toFixed(Math.max(Math.round(Math.log10(scale / power)), 0))} ${unit}`;
    const room = label(end).length * 7 + 36;
    const step = [1, 2, 5].map((it) => it * power).find((it) => (it / length) * pixels >= room);
    if (!step) continue;
    const first = Math.ceil(start / step);
    const moments = Array.from({ length: Math.floor(end / step) - first + 1 }, (_, at) => (first + at) * step);
    const placed = moments.map((moment) => ({ x: ((moment - start) / length) * pixels, text: label(moment) }));
    return placed.filter(({ x, text }) => x + text.length * 7 < pixels);
  }
}
