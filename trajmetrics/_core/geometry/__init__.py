"""Boxes, polygons and near pairs. It knows no metric."""
