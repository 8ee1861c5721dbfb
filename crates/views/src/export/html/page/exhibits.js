// The terminal's tables, which Rust has made for each selection. See selections.rs.

const ruler = element("canvas").getContext("2d");

function exhibitColumns({ columns, rows }) {
  ruler.font = getComputedStyle(document.body).font;
  return columns.map(([title, isNumeric, rank], at) => {
    const [heading, cell] = [title.replace(/^\w+/, sentence), (row) => row.cells[at]];
    const texts = [`${heading}\u2193`, ...rows.map(cell)];
    const width = Math.ceil(Math.max(...texts.map((text) => ruler.measureText(text).width))) + 19;
    if (isNumeric) return { heading, key: title.replace(/\W+/g, "-"), rank, width, cell, value: (row) => sizeOf(cell(row)) };
    // A place is cut at its start, since its line is at its end.
    const className = ["where", "at", "from"].includes(title) ? "text path" : "text";
    const least = Math.min(width, title === "operation" ? 200 : 150);
    return { heading, className, rank, width, least, cell: (row) => cell(row) && element("bdi", { title: cell(row) }, cell(row)), value: cell };
  });
}

class Exhibit {
  /** With `choice`, a row stands for a tag or a process, and the table lists the others while one is chosen. */
  constructor(id, { choice = null, firstSort = null } = {}) {
    Object.assign(this, { id, choice, section: byId(`${id}-section`), table: new Table(id, firstSort) });
    this.section.append((this.footnotes = element("div", { className: "footnotes" })));
  }

  update() {
    const selection = currentSelection({ process: { process: null, thread: null }, tag: { tag: null } }[this.choice]);
    this.content = selection.exhibits[this.id];
    this.section.hidden = !this.content || (this.choice === "process" && data.choices.process.length < 2);
    if (this.section.hidden) return;
    const { rows, footnotes } = this.content;
    const finding = findingAt(state.shown);
    const marked = new Set(finding?.part === this.id ? finding.rows.map((at) => rows[at]) : []);
    const hasUnchoosable = this.choice && rows.some((row) => row.choice === null);
    const limit = hasUnchoosable && `only the largest can be chosen; export another with --${this.choice}`;
    this.footnotes.replaceChildren(...[wideningHint(selection), limit, ...footnotes].filter(Boolean).map((note) => element("p", {}, sentence(note))));
    const columns = [...(this.content.measuredColumns ??= exhibitColumns(this.content))];
    if (this.choice === "tag" && data.selections.isService) columns[0].heading = "Route";
    // The terminal has a process's name and command last.
    if (this.choice === "process") columns.splice(1, 0, ...columns.splice(-2));
    this.table.show({ columns, rows, subject: selection.index, isMarked: (row) => marked.has(row), ...this.behaviour() });
  }

  behaviour() {
    const key = this.choice;
    if (key) {
      return {
        isChosen: (row) => row.choice !== null && row.choice === state[key],
        onChoose: (row) => {
          if (row.choice === null) return;
          toggle(key, row.choice);
          // The list of routes stays in view as the page scrolls, so go back to the chosen route's findings.
          if (key === "tag" && data.selections.isService) byId("findings-section").scrollIntoView({ block: "nearest" });
        },
      };
    }
    const open = ({ id }) => element("button", { onclick: () => openFunction(id) }, `Open ${isolated(nameOf(id))}`);
    return { onChoose: (row) => row.id !== null && select(row.id), action: (row) => row.id !== null && open(row) };
  }
}

const exhibits = {
  routes: new Exhibit("routes", { choice: "tag", firstSort: { key: "total", isDown: true } }),
  processes: new Exhibit("processes", { choice: "process" }),
  ...Object.fromEntries(["breakdown", "operations", "stalls", "locks", "gil"].map((id) => [id, new Exhibit(id)])),
};
