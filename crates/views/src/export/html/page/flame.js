/** A flame graph. Only the frames that are in view, and wide enough to point at, are made. */
class Flame {
  static ROW = 22;
  static CALLERS_SHOWN = 3;

  /** `fillFrame(element, node, pixels)` fills in a frame, and `describe(node)` gives its tooltip's lines. */
  constructor(box, { fillFrame, describe, onChoose, mostRows }) {
    Object.assign(this, { box, fillFrame, describe, onChoose, mostRows, space: element("div"), rows: [], cursor: -1 });
    Object.assign(box, { tabIndex: 0, role: "listbox", className: "flame" });
    box.ariaLabel = "Flame graph. Arrows move, Enter zooms and Escape goes back";
    box.append(this.space);
    box.onscroll = () => this.draw();
    box.addEventListener("keydown", (event) => this.press(event));
    // Ignore a double click's second click: the first has zoomed another frame under the pointer.
    box.onclick = ({ target, detail }) => target.node >= 0 && detail < 2 && onChoose((this.cursor = target.node));
    box.onmousemove = ({ clientX, clientY }) => this.point([clientX, clientY]);
    box.onmouseleave = box.onblur = () => this.point(null);
    addEventListener("scroll", () => this.point(this.pointer));
    onWidthChange(box, () => this.width, () => this.tree && this.layOut());
  }

  /** `sizes` has an entry for each node. A `root` of -1 is the whole graph. */
  show(tree, sizes, root) {
    if (tree !== this.tree) {
      // Sibling lists, with the list of top-level nodes in the last slot.
      const { parents } = tree;
      [this.first, this.next, this.cursor] = [new Int32Array(parents.length + 1).fill(-1), new Int32Array(parents.length), -1];
      for (let node = parents.length - 1; node >= 0; node--) {
        const slot = parents[node] < 0 ? parents.length : parents[node];
        [this.next[node], this.first[slot]] = [this.first[slot], node];
      }
    }
    if (tree !== this.tree || root !== this.root) this.box.scrollTop = 0;
    Object.assign(this, { tree, sizes, root });
    this.layOut();
  }

  children(node) {
    const found = [];
    for (let child = this.first.at(node); child >= 0; child = this.next[child]) found.push(child);
    return found;
  }

  size(node) {
    return node < 0 ? this.children(-1).reduce((sum, child) => sum + this.sizes[child], 0) : this.sizes[node];
  }

  /** Fills `rows` with boxes whose positions are shares of the width. */
  layOut() {
    [this.rows, this.width] = [[], this.box.clientWidth];
    for (let node = this.root; node >= 0 && this.rows.length <= Flame.CALLERS_SHOWN; node = this.tree.parents[node]) {
      this.rows.unshift([{ node, x: 0, width: 1, isCaller: node !== this.root }]);
    }
    const whole = this.size(this.root);
    const least = (whole * 2) / Math.max(this.width, 100);
    for (let row = [{ node: this.root, x: 0 }]; row.length; ) {
      row = row.flatMap(({ node, x }) => {
        const children = this.children(node).filter((child) => this.sizes[child] > least);
        return children.sort((a, b) => this.sizes[b] - this.sizes[a]).map((child) => {
          const width = this.sizes[child] / whole;
          return { node: child, x: (x += width) - width, width };
        });
      });
      if (row.length) this.rows.push(row);
    }
    const wideRows = this.rows.findLastIndex((row) => row.some((box) => box.width > 0.02)) + 1;
    this.inView = Math.min(wideRows || this.rows.length, this.mostRows);
    this.box.style.height = `${this.inView * Flame.ROW}px`;
    this.space.style.height = `${this.rows.length * Flame.ROW}px`;
    this.draw();
  }

  draw() {
    const first = Math.floor(this.box.scrollTop / Flame.ROW);
    const frames = this.rows.slice(first, first + this.inView + 1).flatMap((row, offset) =>
      row.map(({ node, x, width, isCaller }) => {
        const style = `left: ${x * 100}%; width: ${width * 100}%; top: ${(first + offset) * Flame.ROW}px`;
        const frame = element("div", { node, id: `${this.box.id}-${node}`, className: "frame", role: "option", style });
        frame.classList.toggle("caller", Boolean(isCaller));
        frame.classList.toggle("cursor", node === this.cursor);
        frame.classList.toggle("narrow", width * this.width < 24);
        this.fillFrame(frame, node, width * this.width);
        return frame;
      }),
    );
    this.space.replaceChildren(...frames);
    this.box.setAttribute("aria-activedescendant", this.cursor < 0 ? "" : `${this.box.id}-${this.cursor}`);
    this.point(this.pointer);
  }

  point(pointer) {
    const frame = pointer && document.elementFromPoint(...pointer);
    if (frame?.parentElement === this.space) showTooltip(pointer, ...this.describe(frame.node));
    else if (this.pointer) hideTooltip();
    this.pointer = pointer;
  }

  /** The row and the box of the widest frame that passes the test. */
  find(test) {
    const found = this.rows.flatMap((row, depth) => row.filter((box) => test(box.node)).map((box) => ({ depth, ...box })));
    return found.reduce((widest, box) => (box.width > widest.width ? box : widest), found[0]);
  }

  reveal({ depth, node }) {
    const { box } = this;
    box.scrollTop = Math.min(Math.max(box.scrollTop, (depth + 1) * Flame.ROW - box.clientHeight), depth * Flame.ROW);
    this.cursor = node;
    this.draw();
  }

  press(event) {
    const at = this.find((node) => node === this.cursor);
    const beside = (step) => this.rows[at.depth][this.rows[at.depth].findIndex((box) => box.node === at.node) + step]?.node;
    const move = {
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      ArrowUp: () => this.tree.parents[at.node],
      ArrowDown: () => this.rows[at.depth + 1]?.find((box) => this.tree.parents[box.node] === at.node)?.node,
    }[event.key];
    if (!move && !["Enter", " "].includes(event.key)) return;
    event.preventDefault();
    if (at && !move) this.onChoose(at.node);
    const wanted = !at ? this.rows[0]?.[0].node : move ? move() : at.node;
    const next = this.find((node) => node === wanted);
    if (!next) return;
    this.reveal(next);
    const frame = byId(`${this.box.id}-${next.node}`);
    frame.scrollIntoView({ block: "nearest" });
    const bounds = frame.getBoundingClientRect();
    this.point([bounds.left + Math.min(bounds.width / 2, 40), bounds.top + Flame.ROW / 2]);
  }
}
