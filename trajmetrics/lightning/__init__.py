"""The Lightning callback, for the ``lightning`` and ``pytorch_lightning`` packages."""

from trajmetrics.lightning.callback import LogMetrics

__all__ = ["LogMetrics"]
