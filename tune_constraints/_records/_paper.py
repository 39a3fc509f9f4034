"""The axis values that the paper studies."""

PAPER_VALUES: dict[str, tuple[str, ...]] = {
    "loss": ("soft", "binary", "real"),
    "exploration": ("top1", "sampling", "exhaustive"),
    "integration": ("static", "monotone", "proj_sup", "proj_con", "proj_both"),
}
"""By axis, in the paper's order. A space that leaves an axis out searches these."""

PAPER_K = 5
"""How many of an axis value's best cells the paper averages."""

PAPER_SAMPLES = (1, 5, 10)
"""The numbers of draws that the paper tries with `sampling`."""
