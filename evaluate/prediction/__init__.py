"""A run's answers to phrases, on new photos or on a cache, and their drawing and export."""
