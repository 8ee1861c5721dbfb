"""`yrs run`.

`launch` replaces this process with the `command`, usually a real `python script args`, so the
program runs exactly as it would alone. That interpreter imports `boot/sitecustomize.py`, which has
`agent` start the core's agent; with `--children`, so does every descendant. No Python code of ours
runs in the program after that.
"""
