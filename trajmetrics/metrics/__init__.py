"""The Metric classes. Import them from ``trajmetrics``."""
