"""What evals are built on: a run whose course a conductor sets, by running batches of scripts on a Bench."""

from collections.abc import Mapping
from typing import Any

from metaflow.api.options import SettingOptions
from metaflow.engine.bench import Batch, Bench, Conductor, Done, Task
from metaflow.engine.budget import require_price
from metaflow.engine.drafts import Draft
from metaflow.engine.roster import Roster
from metaflow.engine.workflows import find_script
from metaflow.settings import TIERS, load_settings

__all__ = ["Batch", "Bench", "Conductor", "Done", "Draft", "Task", "find_script", "tiers_of"]


def tiers_of(options: Mapping[str, Any]) -> dict[str, str]:
    """The model of each tier under these options; empty if none is set up. Raises UsageError for one of no use."""
    settings = load_settings(**{name: options[name] for name in options if name in SettingOptions.__annotations__})
    models = Roster(settings)
    tiers = {name: model for name, model in models.resolved().items() if name in TIERS}
    if settings.max_cost is not None:
        for tier in tiers:
            require_price(models.get(tier))
    return tiers
