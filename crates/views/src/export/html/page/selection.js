// The choice of thread, tag and process, which holds for the whole page.

const CHOICES = ["thread", "tag", "process"];

const selectionIndex = (choice) => data.selections.indices[CHOICES.map((key) => choice[key] ?? "").join()];

/**
 * The tables and findings of the chosen work, with `overrides` in place of some of the choices.
 * A report holds only so many selections. `widened` lists what was given up to find one.
 */
function currentSelection(overrides = {}) {
  const [choice, widened] = [{ ...state, ...overrides }, []];
  for (const key of ["thread", "process", "tag"]) {
    if (selectionIndex(choice) !== undefined || choice[key] === null) continue;
    choice[key] = null;
    widened.push(key);
  }
  const index = selectionIndex(choice);
  return { ...data.selections.all[index], index, widened };
}

const wideningHint = ({ widened }) => (widened.length ? `of every ${widened.join(" and ")}, not only the one chosen` : "");

/** Chooses a thread, a tag or a process, and gives up any earlier choice that has no work in common with it. */
function choose(key, index) {
  const choice = { thread: null, tag: null, process: null, [key]: index };
  const hasWork = () => data.stack.partitions.some((it) => CHOICES.every((name) => [null, it[name]].includes(choice[name])));
  for (const other of ["process", "tag", "thread"].filter((name) => name !== key)) {
    choice[other] = state[other];
    if (!hasWork()) choice[other] = null;
  }
  change({ ...choice, shown: [], slow: null });
}

const toggle = (key, index) => choose(key, state[key] === index ? null : index);
