"""`metaflow improve`."""

from typing import Any

import click

import metaflow
from metaflow.cli import evals, options


@click.command(short_help="Have a script rewritten from the cases that it fails.")
@evals.cases
@click.option("--rounds", metavar="N", type=int, help="How many rewrites to try. Default: 3.")
@click.option("--hold-out", metavar="SHARE", type=float, help="Cases that the architect never sees. Default: 0.4.")
@click.option("-o", "--output", metavar="FILE", help="Save the best rewrite there, if one beats the original.")
@options.model
@evals.running
def improve(script: str, cases: str, **given: Any) -> int:
    """Show the architect the CASES that a script fails, score its rewrites, and try the best on held-out cases.

    Each rewrite is approved like any script. The original is never overwritten.
    """
    return evals.follow(metaflow.improve, script, cases, given)
