"""Distances, ranking, horizons, groups and scenes."""
