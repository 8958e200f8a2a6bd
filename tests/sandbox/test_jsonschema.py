import json
import select
import socket

import pytest

from metaflow_sandbox.jsonschema import compile_schema
from tests.sandbox.helper import value_of


def schema(**keywords):
    return compile_schema(json.dumps(keywords))


def test_a_complaint_names_each_field_and_stays_short():
    rows = schema(type="array", items={"properties": {"n": {"type": "integer"}, "day": {"format": "date"}}})
    assert rows.complaint([{"n": 1, "day": "2024-02-29"}]) is None
    assert rows.complaint([{}, {"day": "2023-02-29"}]).startswith("1.day: ")
    complaint = rows.complaint([{"n": "x" * 9999}] * 99)
    assert complaint.count('not of type "integer"') == 5
    assert len(complaint) < 2000


def test_a_reference_is_never_fetched(tmp_path):
    (local := tmp_path / "schema.json").write_text('{"type": "string"}')
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for address in (f"http://127.0.0.1:{listener.getsockname()[1]}/a.json", local.as_uri()):
            with pytest.raises(ValueError, match="not a usable JSON Schema"):
                schema(**{"$ref": address})
        assert not select.select([listener], [], [], 0)[0]


def test_patterns_do_not_backtrack():
    assert "does not match" in schema(pattern="^(a+)+$").complaint("a" * 99 + "!")
    with pytest.raises(ValueError, match="lookaround"):
        schema(pattern="(?=a)")


@pytest.mark.parametrize("text", ["[]", "{", '{"type": "text"}'])
def test_what_is_no_schema_is_a_value_error(text):
    with pytest.raises(ValueError, match=r"JSON Schema|Expecting"):
        compile_schema(text)


@pytest.mark.anyio
async def test_the_check_works_in_the_jail(box):
    source = """
try:
    validate({"a": "x"}, {"properties": {"a": {"pattern": "^y$"}}})
except SchemaError as error:
    return str(error)
"""
    assert 'a: "x" does not match' in await value_of(box, source)
