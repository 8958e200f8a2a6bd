"""A sample project for fix_until_green.py. It has two bugs on purpose."""

import re

UNITS = {"s": 1, "m": 60, "h": 360}


def seconds(text):
    """The seconds in a duration such as `1h30m`."""
    total = 0
    for count, unit in re.findall(r"(\d+)([smh])", text):
        total = int(count) * UNITS[unit]
    return total
