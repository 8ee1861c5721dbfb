/**
 * A table that sorts, takes the keyboard, and makes only the rows that are in view. Beneath it is whatever the
 * current row has no room for.
 *
 * A column has a `heading`, a `cell(row)` and a `width`. It may have a `value(row)` to sort by, a `key` that outlasts
 * its heading, a `className`, and a `rank`: the higher that is, the sooner it is dropped. One that has a `least` width
 * is text, which may be cut.
 */
class Table {
  static ROW = 26;
  /** The first and the last column have this much more padding. */
  static EDGE = 6;
  static MOST_IN_VIEW = 60;
  static collator = new Intl.Collator("en", { numeric: true });

  constructor(id, firstSort = null) {
    Object.assign(this, { id, firstSort, head: element("tr"), body: element("tbody"), cursor: -1 });
    this.table = element("table", { id }, element("thead", {}, this.head), this.body);
    this.space = element("div", {}, this.table);
    this.box = element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: `Table of ${id}` }, this.space);
    this.readout = element("dl", { className: "readout", ariaLive: "polite" });
    byId(`${id}-section`).append(this.box, this.readout);
    this.box.onscroll = () => this.draw();
    onWidthChange(this.box, () => this.width, () => this.rows && this.layOut());
    this.box.addEventListener("keydown", (event) => event.target === this.box && this.press(event));
    this.body.onclick = (event) => {
      const line = event.target.closest("tr");
      if (!line || event.detail > 1) return;
      this.reveal(line.at);
      this.onChoose?.(this.rows[line.at]);
    };
  }

  sort() {
    const [, key, direction] = state.sorts.find((sort) => sort.startsWith(`${this.id} `))?.split(" ") ?? [];
    return key ? { key, isDown: direction === "down" } : this.firstSort;
  }

  /** Shows the rows. Scrolls back to the top whenever `subject` or the sort order changes. */
  show({ columns, rows, subject = "", onChoose, isChosen, isMarked, action }) {
    columns = columns.map((column, at) => ({ key: `${at}`, className: "", rank: 0, ...column }));
    const sort = this.sort();
    const value = columns.find((column) => column.key === sort?.key)?.value;
    if (value) {
      const keyed = rows.map((row) => [value(row), row]).map(([key, row]) => [Number.isNaN(key) ? -Infinity : key, row]);
      const compare = (a, b) => (typeof a === "string" ? Table.collator.compare(a, b) : (a > b) - (a < b));
      rows = keyed.sort(([a], [b]) => compare(a, b) * (sort.isDown ? -1 : 1)).map(([, row]) => row);
    }
    Object.assign(this, { columns, rows, onChoose, isChosen, isMarked, action });
    this.space.style.height = `${(rows.length + 1) * Table.ROW}px`;
    if (this.subject !== (this.subject = `${subject} ${JSON.stringify(sort)}`)) [this.box.scrollTop, this.cursor] = [0, -1];
    this.layOut();
  }

  /** Drops the columns that matter least until the rest fit. The one that the rows are sorted by stays. */
  fittingColumns(room, sort) {
    const shown = [...this.columns];
    const needed = () => shown.reduce((sum, column) => sum + (column.least ?? column.width), 0);
    const figures = this.columns.filter((column) => !column.least && !column.rank && !column.isKept).slice(1);
    const ranked = this.columns.filter((column) => column.rank).sort((a, b) => a.rank - b.rank);
    for (const column of [...figures, ...ranked].reverse()) {
      if (needed() > room && column.key !== sort?.key) shown.splice(shown.indexOf(column), 1);
    }
    return shown;
  }

  layOut() {
    this.width = this.box.clientWidth;
    const [room, sort] = [this.width - 2 * Table.EDGE, this.sort()];
    this.shown = this.fittingColumns(room, sort);
    const sum = (width) => this.shown.reduce((sum, column) => sum + width(column), 0);
    const [forText, least] = [room - sum((it) => (it.least ? 0 : it.width)), sum((it) => it.least ?? 0)];
    // Spare room goes to the text that is cut, and what is left after that to the last text.
    const share = Math.min((forText - least) / (sum((it) => (it.least ? it.width - it.least : 0)) || 1), 1);
    const widthOf = ({ least: own, width }) => (!own ? width : share < 0 ? (own * forText) / least : own + (width - own) * share);
    const last = this.shown.findLast((column) => column.least);
    const padding = (column) => (column === this.shown[0] || column === this.shown.at(-1) ? Table.EDGE : 0);
    const focused = this.head.contains(document.activeElement) && document.activeElement.value;
    this.head.replaceChildren(...this.shown.map((column) => this.heading(column, sort, column === last ? "auto" : `${widthOf(column) + padding(column)}px`)));
    [...this.head.querySelectorAll("button")].find((button) => button.value === focused)?.focus({ preventScroll: true });
    this.first = null;
    this.draw();
    this.describe();
  }

  heading({ heading, key, value, className, least }, sort, width) {
    const cell = element("th", { className, style: `width: ${width}` });
    if (!value) return cell.append(heading), cell;
    cell.dataset.key = key;
    if (sort?.key === key) cell.ariaSort = sort.isDown ? "descending" : "ascending";
    cell.append(element("button", { value: key }, heading));
    cell.onclick = () => {
      const isDown = sort?.key === key ? !sort.isDown : !least;
      const others = state.sorts.filter((other) => !other.startsWith(`${this.id} `));
      change({ sorts: [...others, `${this.id} ${key} ${isDown ? "down" : "up"}`] }, false);
    };
    return cell;
  }

  draw() {
    const first = Math.max(Math.floor(this.box.scrollTop / Table.ROW) - 8, 0);
    if (first === this.first) return;
    this.first = first;
    const line = (row, offset) => {
      const [at, isChosen] = [first + offset, Boolean(this.isChosen?.(row))];
      const classes = { chosen: isChosen, marked: this.isMarked?.(row), cursor: at === this.cursor };
      const className = Object.keys(classes).filter((name) => classes[name]).join(" ");
      const cells = this.shown.map(({ cell, className }) => element("td", { className }, cell(row)));
      for (const cell of cells.filter((cell) => cell.matches(".name, .text") && !cell.firstElementChild)) cell.title = cell.textContent;
      return element("tr", { at, className, ariaCurrent: isChosen }, ...cells);
    };
    const inView = Math.min(Math.ceil(this.box.clientHeight / Table.ROW) + 20, Table.MOST_IN_VIEW);
    this.body.replaceChildren(...this.rows.slice(first, first + inView).map(line));
    this.space.style.paddingTop = `${first * Table.ROW}px`;
  }

  /** Spells out the current row's cells that are cut or dropped. */
  describe() {
    const [row, line] = [this.rows[this.cursor], this.body.querySelector(".cursor")];
    const isWhole = (column) => {
      const cell = line?.cells[this.shown.indexOf(column)];
      return cell && cell.scrollWidth <= cell.clientWidth;
    };
    const missing = row !== undefined ? this.columns.filter((column) => column.heading && !isWhole(column)) : [];
    const values = missing.map(({ heading, cell }) => [heading, cell(row)]).filter(([, value]) => value !== "");
    const action = row !== undefined && this.action?.(row);
    this.readout.replaceChildren(...values.map((pair) => labelled(...pair)), ...(action ? [action] : []));
  }

  /** Scrolls as little as will show the row, and puts the keyboard's cursor there. */
  reveal(at = this.rows.findIndex(this.isChosen)) {
    if (at < 0) return;
    const { box } = this;
    box.scrollTop = Math.min(Math.max(box.scrollTop, (at + 2) * Table.ROW - box.clientHeight), at * Table.ROW);
    [this.cursor, this.first] = [at, null];
    this.draw();
    this.describe();
  }

  press(event) {
    const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity }[event.key];
    if (move) this.reveal(Math.min(Math.max(this.cursor + move, 0), this.rows.length - 1));
    else if (["Enter", " "].includes(event.key) && this.cursor in this.rows) this.onChoose?.(this.rows[this.cursor]);
    else return;
    event.preventDefault();
    for (const it of [this.readout, this.body.querySelector(".cursor")]) it?.scrollIntoView({ block: "nearest" });
  }
}
