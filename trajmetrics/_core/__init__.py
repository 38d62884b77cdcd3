"""The private core: input checks, distances, mode choice, geometry, key names and exact sums."""
