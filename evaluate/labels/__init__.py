"""The `label` command, and the formats in which it writes."""
