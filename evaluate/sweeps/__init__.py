"""The `sweep` command: many fits on one cache, ranked."""
