"""Installs what the benchmarks need, and runs them: python tools/bench.py [SECTION ...]"""

import sys

from environment import KEEP_GIL_OFF, environment, run

if __name__ == "__main__":
    run(environment(["bench"]), *KEEP_GIL_OFF, "benches/run.py", *sys.argv[1:])
