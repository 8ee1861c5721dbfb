/** For each function, whether it matches every word. `*` and `?` are wildcards; a dot may skip submodules. */
function matchesOf(search) {
  const special = { "*": ".*", "?": ".", ".": "\\.(?:\\S*\\.)?" };
  const pattern = (word) => word.replace(/\*+/g, "*").replace(/[\\^$.*+?()[\]{}|]/g, (sign) => special[sign] ?? `\\${sign}`);
  const words = search.split(/\s+/).map((word) => new RegExp(pattern(word.replace(/^\*+/, "")), "i"));
  return data.functions.map(({ module, place }, id) => {
    // A script goes by its file's name. Otherwise "main" would match every function in it.
    const isScript = module === "__main__" && !search.includes("__main__");
    const texts = [`${isScript ? place.replace(/\.py:\d+$/, "") : module}.${titleOf(id)}`, `(${place})`];
    return words.every((word) => texts.some((text) => word.test(text)));
  });
}

const memoizedMatches = memoized(() => matchesOf(state.search));
const currentMatches = () => memoizedMatches(state.search);
