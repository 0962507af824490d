"""What is stored and how: settings, tables, shards, the manifest, and the cache's reader and writer."""

from arca.cache.errors import ArcaError
from arca.cache.reader import Cache

__all__ = ["ArcaError", "Cache"]
