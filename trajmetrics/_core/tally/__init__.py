"""Exact sums, subsets and key names. It knows no trajectory."""
