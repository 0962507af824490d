"""The `label` command: on a cache or on a folder of photos, and the formats in which it writes."""
