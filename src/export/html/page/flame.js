/** A flame graph on a canvas. Nodes come parents first; only what is visible is drawn. */
class Flame {
  static ROW = 20;
  /** How many rows are in view: enough for the wide frames, within these bounds. */
  static FEWEST_ROWS = 12;
  static MOST_ROWS = 24;

  constructor(canvas, scroller, parents, caption) {
    Object.assign(this, { canvas, scroller, parents, caption, root: -1, matches: null });
    // Sibling lists, with the list of top-level nodes in the last slot.
    this.first = new Int32Array(parents.length + 1).fill(-1);
    this.next = new Int32Array(parents.length);
    for (let node = parents.length - 1; node >= 0; node--) {
      const slot = parents[node] < 0 ? parents.length : parents[node];
      this.next[node] = this.first[slot];
      this.first[slot] = node;
    }
    scroller.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.sizes && this.layOut()).observe(scroller.parentElement);
  }

  /** `sizes` and `cpuShares` have one entry for each node. */
  show(sizes, cpuShares, matches) {
    Object.assign(this, { sizes, cpuShares, matches });
    if (this.root >= 0 && !sizes[this.root]) this.root = -1;
    this.layOut();
  }

  zoom(node) {
    this.root = node;
    this.scroller.scrollTop = 0;
    this.layOut();
  }

  children(node) {
    const found = [];
    for (let child = this.first.at(node); child >= 0; child = this.next[child]) {
      if (this.sizes[child] > 0) found.push(child);
    }
    return found;
  }

  total() {
    return this.children(-1).reduce((sum, node) => sum + this.sizes[node], 0);
  }

  /** Fills `rows` with boxes whose positions are shares of the width. */
  layOut() {
    const callers = [];
    for (let node = this.root; node >= 0 && callers.length < 4; node = this.parents[node]) {
      callers.unshift([{ node, x: 0, width: 1, faded: node !== this.root }]);
    }
    const whole = this.root < 0 ? this.total() : this.sizes[this.root];
    const narrowest = 0.5 / Math.max(this.scroller.clientWidth, 1);
    this.rows = callers;
    for (let row = [{ node: this.root, x: 0 }]; row.length; ) {
      row = row.flatMap(({ node, x }) => {
        const children = this.children(node).filter((child) => this.sizes[child] / whole >= narrowest);
        return children.sort((a, b) => this.sizes[b] - this.sizes[a]).map((child) => {
          const width = this.sizes[child] / whole;
          return { node: child, x: (x += width) - width, width };
        });
      });
      if (row.length) this.rows.push(row);
    }
    const wideRows = this.rows.findLastIndex((row) => row.some((box) => box.width > 0.02)) + 1;
    const wanted = Math.min(Math.max(wideRows, Flame.FEWEST_ROWS), Flame.MOST_ROWS);
    this.height = Math.max(Math.min(wanted, this.rows.length), 1) * Flame.ROW;
    this.scroller.style.height = `${this.height}px`;
    this.canvas.parentElement.style.height = `${Math.max(this.rows.length, 1) * Flame.ROW}px`;
    this.draw();
  }

  draw() {
    const { canvas, scroller, height } = this;
    const [width, top] = [scroller.clientWidth, scroller.scrollTop];
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const pen = canvas.getContext("2d");
    const style = getComputedStyle(canvas);
    const color = (name) => style.getPropertyValue(name).trim();
    const shades = Flame.shades(["--wait", "--mixed", "--cpu"].map(color));
    const [ink, match] = [color("--ink"), color("--match")];
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `12px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    const firstRow = Math.floor(top / Flame.ROW);
    this.rows.slice(firstRow, firstRow + height / Flame.ROW + 2).forEach((row, offset) => {
      const y = (firstRow + offset) * Flame.ROW - top;
      for (const box of row) {
        const [x, wide] = [box.x * width, Math.max(box.width * width - 1, 0.5)];
        const isMatch = this.matches?.(box.node);
        pen.globalAlpha = box.faded || isMatch === false ? 0.5 : 1;
        pen.fillStyle = isMatch ? match : shades[Math.round(this.cpuShares[box.node] * (shades.length - 1))];
        pen.beginPath();
        pen.roundRect(x, y, wide, Flame.ROW - 1, 3);
        pen.fill();
        if (wide < 36) continue;
        [pen.fillStyle, pen.globalAlpha] = [ink, 1];
        pen.fillText(Flame.fit(pen, this.caption(box.node), wide - 9), x + 5, y + Flame.ROW / 2);
      }
    });
  }

  static fit(pen, text, width) {
    const needed = pen.measureText(text).width;
    if (needed <= width) return text;
    const kept = [...text].slice(0, (text.length * width) / needed);
    while (kept.length && pen.measureText(`${kept.join("")}\u2026`).width > width) kept.pop();
    return `${kept.join("")}\u2026`;
  }

  /** A ramp through three `#rrggbb` colours. */
  static shades(stops) {
    const channels = stops.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
    return Array.from({ length: 21 }, (_, step) => {
      const [from, to] = channels.slice(step > 10 ? 1 : 0);
      const part = (step > 10 ? step - 10 : step) / 10;
      return `rgb(${from.map((value, channel) => value + (to[channel] - value) * part)})`;
    });
  }

  /** The node under the pointer, or -1. */
  nodeAt(event) {
    const bounds = this.canvas.getBoundingClientRect();
    const row = this.rows[Math.floor((event.clientY - bounds.top + this.scroller.scrollTop) / Flame.ROW)];
    const x = (event.clientX - bounds.left) / bounds.width;
    return row?.find((box) => x >= box.x && x < box.x + box.width)?.node ?? -1;
  }
}

