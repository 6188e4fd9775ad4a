"""The suffix that reads a metric at an arm's last checkpoint, not at its task's own."""

FINAL_SUFFIX = "@final"


def split_final_suffix(metric: str) -> tuple[str, bool]:
    """Return `metric` without `FINAL_SUFFIX`, and whether it had it."""
    return metric.removesuffix(FINAL_SUFFIX), metric.endswith(FINAL_SUFFIX)
