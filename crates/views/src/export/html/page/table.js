/**
 * A table that sorts, takes the keyboard, and makes only the rows that are in view.
 *
 * A column has a `heading` and a `cell(row)`, and may have a `value(row)` to sort by, a `key` that
 * outlasts its heading, and a `className`.
 */
class Table {
  static ROW = 26;
  static MOST_IN_VIEW = 40;
  static NARROWEST_NAME = 170;
  static collator = new Intl.Collator("en", { numeric: true });

  constructor(id, firstSort = null) {
    Object.assign(this, { id, firstSort, head: element("tr"), body: element("tbody"), cursor: -1 });
    this.table = element("table", { id }, element("thead", {}, this.head), this.body);
    this.space = element("div", {}, this.table);
    this.box = element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: `Table of ${id}` }, this.space);
    this.box.onscroll = () => this.draw();
    addEventListener("resize", () => this.fit());
    this.box.addEventListener("keydown", (event) => event.target === this.box && this.press(event));
    this.body.onclick = (event) => {
      const line = event.target.closest("tr");
      if (line && event.detail < 2) this.onChoose?.(this.rows[(this.cursor = line.at)]);
    };
  }

  sort() {
    const [, key, direction] = state.sorts.find((sort) => sort.startsWith(`${this.id} `))?.split(" ") ?? [];
    return key ? { key, isDown: direction === "down" } : this.firstSort;
  }

  /** Shows the rows. Scrolls back to the top whenever `subject` or the sort order changes. */
  show({ columns, rows, subject = "", onChoose, isChosen }) {
    columns = columns.map((column, at) => ({ key: `${at}`, className: "", ...column }));
    const sort = this.sort();
    const value = columns.find((column) => column.key === sort?.key)?.value;
    if (value) {
      const keyed = rows.map((row) => [value(row), row]).map(([key, row]) => [Number.isNaN(key) ? -Infinity : key, row]);
      const compare = (a, b) => (typeof a === "string" ? Table.collator.compare(a, b) : (a > b) - (a < b));
      rows = keyed.sort(([a], [b]) => compare(a, b) * (sort.isDown ? -1 : 1)).map(([, row]) => row);
    }
    Object.assign(this, { columns, rows, onChoose, isChosen, first: null });
    const focused = this.head.contains(document.activeElement) && document.activeElement.value;
    this.head.replaceChildren(...columns.map((column) => this.heading(column, sort)));
    [...this.head.querySelectorAll("button")].find((button) => button.value === focused)?.focus();
    this.space.style.height = `${(rows.length + 1) * Table.ROW}px`;
    if (this.subject !== (this.subject = `${subject} ${JSON.stringify(sort)}`)) [this.box.scrollTop, this.cursor] = [0, -1];
    this.draw();
    requestAnimationFrame(() => this.fit()); // By then its section is shown, and has a width.
  }

  /** Leaves out the columns that matter least, until the names have room. */
  fit() {
    const classes = ["without-bars", "without-extra", "without-lesser"];
    const names = [...this.head.querySelectorAll(".name, .source")].at(-1);
    this.table.classList.remove(...classes);
    for (const name of classes) if (names?.offsetWidth < Table.NARROWEST_NAME) this.table.classList.add(name);
  }

  heading({ heading, key, value, className }, sort) {
    const cell = element("th", { className });
    if (!value) return cell.append(heading), cell;
    cell.dataset.key = key;
    if (sort?.key === key) cell.ariaSort = sort.isDown ? "descending" : "ascending";
    cell.append(element("button", { value: key }, heading));
    cell.onclick = () => {
      const isDown = sort?.key === key ? !sort.isDown : !/name|text/.test(className);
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
      const className = [this.onChoose && "choice", isChosen && "chosen", at === this.cursor && "cursor"].filter(Boolean).join(" ");
      const cells = this.columns.map(({ cell, className }) => element("td", { className }, cell(row)));
      for (const cell of cells.filter((cell) => cell.matches(".name, .text") && !cell.firstElementChild)) cell.title = cell.textContent;
      return element("tr", { at, className, ariaCurrent: isChosen }, ...cells);
    };
    this.body.replaceChildren(...this.rows.slice(first, first + Table.MOST_IN_VIEW).map(line));
    this.space.style.paddingTop = `${first * Table.ROW}px`;
  }

  /** Scrolls as little as will show the row, and puts the keyboard's cursor there. */
  reveal(at = this.rows.findIndex(this.isChosen)) {
    if (at < 0) return;
    const { box } = this;
    box.scrollTop = Math.min(Math.max(box.scrollTop, (at + 2) * Table.ROW - box.clientHeight), at * Table.ROW);
    [this.cursor, this.first] = [at, null];
    this.draw();
  }

  press(event) {
    const move = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, End: Infinity, Home: -Infinity }[event.key];
    if (move) this.reveal(Math.min(Math.max(this.cursor + move, 0), this.rows.length - 1));
    else if (["Enter", " "].includes(event.key) && this.rows[this.cursor]) this.onChoose?.(this.rows[this.cursor]);
    else return;
    event.preventDefault();
  }
}
