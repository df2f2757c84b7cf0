"""The machine that progopt runs on: its operating system, and child processes."""
