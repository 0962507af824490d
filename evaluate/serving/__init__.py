"""The `serve` command: a run behind HTTP, with a page on which to try it."""
