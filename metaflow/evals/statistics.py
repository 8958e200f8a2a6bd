"""95% intervals. The case is the independent unit: repeats of one case say nothing about other cases."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean

_Z = 1.959964


def interval(case_scores: Sequence[float]) -> list[float]:
    """Wilson's interval for the mean. No score in 0..1 varies more than pass or fail does, so it holds for any."""
    n, mean = len(case_scores), fmean(case_scores)
    centre = mean + _Z**2 / (2 * n)
    half = _Z * sqrt(mean * (1 - mean) / n + _Z**2 / (4 * n * n))
    low, high = ((centre + side * half) / (1 + _Z**2 / n) for side in (-1, 1))
    return [round(max(0.0, low), 9), round(min(1.0, high), 9)]


def difference(before: Sequence[float], after: Sequence[float]) -> dict[str, float | list[float]]:
    """The mean gain over the same cases, with Bonett and Price's interval for pairs.

    One made-up win and one made-up loss keep a handful of cases that all agree from looking certain.
    """
    gains = [new - old for old, new in zip(before, after, strict=True)]
    padded = [*gains, 1.0, -1.0]
    centre = fmean(padded)
    half = _Z * sqrt(fmean((each - centre) ** 2 for each in padded) / len(padded))
    return {"mean": fmean(gains), "interval": [max(-1.0, centre - half), min(1.0, centre + half)]}
