"""Photos: finding their files, decoding them, and what is measured of them without a model."""
