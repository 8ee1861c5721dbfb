"""`yrs run`.

`launch` replaces this process with a real `python script args`, so the program runs exactly as it
would alone. That interpreter imports `boot/sitecustomize.py`, which starts an `agent`; with
`--children`, so does every descendant. Agents leave their profiles in a `spool`, and the first
process adds them up.
"""
