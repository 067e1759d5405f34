"""Parse the train, validation and test fractions of `--split`."""

from collections.abc import Sequence

from spamsift.errors import SpamsiftError

SUM_TOLERANCE = 0.011  # accepts 0.33,0.33,0.33


def parse_split_fractions(split: str | Sequence[float]) -> tuple[float, ...]:
    try:
        fractions = tuple(map(float, split.split(",") if isinstance(split, str) else split))
    except TypeError, ValueError:
        fractions = ()
    sums_to_one = abs(sum(fractions) - 1) < SUM_TOLERANCE
    if len(fractions) != 3 or not sums_to_one or fractions[0] <= 0 or min(fractions) < 0:
        raise SpamsiftError(
            f"--split {split} is invalid; pass three fractions that sum to 1, such as 0.8,0.1,0.1"
        )
    return fractions
