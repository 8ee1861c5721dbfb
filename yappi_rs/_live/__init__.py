"""Gets a process that does not listen to do so for a while, as a debugger would."""
