"""Where metaflow keeps things. The folder is not called `metaflow`, which is Netflix's Metaflow's."""

import os
from pathlib import Path

_APP = "metaflow-agents"


def config_folder() -> Path:
    import platformdirs

    return Path(os.environ.get("METAFLOW_CONFIG_DIR") or platformdirs.user_config_dir(_APP, appauthor=False))


def default_store() -> Path:
    import platformdirs

    return Path(platformdirs.user_data_dir(_APP, appauthor=False)) / "runs.db"
