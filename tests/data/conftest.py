import pytest

from metaflow.data import load_inputs


@pytest.fixture
def load(tmp_path):
    """Saves `content` under `name`, which may carry #options, and gives the input's value and note."""

    def load(name, content=None):
        if content is not None:
            (tmp_path / name.partition("#")[0]).write_bytes(content.encode() if isinstance(content, str) else content)
        inputs = load_inputs([f"x=@{name}"], str(tmp_path), None)
        return inputs.values["x"], inputs.notes[0]

    return load


@pytest.fixture
def tree(tmp_path):
    def tree(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return tree
