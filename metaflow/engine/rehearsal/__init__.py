"""What a script will do, and what it will cost, before a token is spent. The checks load when they are first used."""

from typing import TYPE_CHECKING

from metaflow.engine.rehearsal.report import Estimate, Node, Report, Share
from metaflow.engine.rehearsal.stage import Stage

if TYPE_CHECKING:
    from metaflow.engine.sandbox import Sandbox

__all__ = ["Estimate", "Node", "Report", "Share", "Stage", "inspect_script", "rehearse"]


async def inspect_script(source: str, stage: Stage, box: "Sandbox") -> Report:
    """The static checks alone: cheap, and only errors that are certain."""
    from metaflow.engine.rehearsal.inspection import inspect

    return (await inspect(source, stage, box)).report()


async def rehearse(source: str, stage: Stage, box: "Sandbox") -> Report:
    """The static checks, then passes against invented answers. `box` may be dead afterwards."""
    from metaflow.engine.rehearsal.director import direct

    return await direct(source, stage, box)
