"""Format numbers for tables and charts. An undefined value is shown as a dash."""

import math


def format_percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.2%}"


def format_decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.4f}"


def format_threshold(threshold: float) -> str:
    """Use three significant digits after any leading nines, so 0.9996 does not round to 1."""
    leading_nine_count = int(-math.log10(1 - threshold)) if threshold < 1 else 0
    return f"{threshold:.{3 + leading_nine_count}g}"
