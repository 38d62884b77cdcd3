"""Pure tensor functions that return one value for each sample."""

from trajmetrics.functional.displacement import (
    compute_ade,
    compute_fde,
    compute_minade,
    compute_minfde,
    summarize_metric,
)

__all__ = ["compute_ade", "compute_fde", "compute_minade", "compute_minfde", "summarize_metric"]
