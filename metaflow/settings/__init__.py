"""Settings: what they are, and where they come from."""

from metaflow.settings.load import load_settings
from metaflow.settings.schema import TIERS, Endpoint, Price, Settings

__all__ = ["TIERS", "Endpoint", "Price", "Settings", "load_settings"]
