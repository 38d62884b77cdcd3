"""Inputs and options of the driving benchmarks' classes, for the catalogue."""

MAKERS = {}
OPTIONS = {}
REQUIRED_OPTIONS = {}
MAY_READ_SIZES = set()
