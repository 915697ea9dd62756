import pytest

from server.gateway.arguments import problems
from server.gateway.signatures import signatures
from tests.server.gateway.helpers import tool_definition


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/nowhere"},
        {"$ref": "#/properties/a"},
        {"type": "text"},
        {"pattern": r"^\p{L}+$"},
        {"oneOf": [{}, {}]},
    ],
)
def test_a_schema_that_cannot_be_followed_blocks_no_call(schema):
    assert problems(tool_definition(a=schema)["inputSchema"], {"a": "x"}) == []
    assert signatures({"s__t": tool_definition(a=schema)}).startswith("s__t(a?")
