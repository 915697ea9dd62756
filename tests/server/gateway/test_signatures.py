from server.gateway.signatures import definition, signatures
from tests.server.gateway.helpers import tool_definition


def test_signatures_always_show_what_is_required():
    many = {f"option_{number}": {"type": "boolean"} for number in range(200)}
    row = {"type": "array", "items": {"$ref": "#/$defs/row"}}
    nested = tool_definition(
        "Adds rows. And more.", ["rows"], rows=row, mode={"enum": ["a", 1]}, n={"type": ["integer", "null"]}
    )
    nested["inputSchema"]["$defs"] = {
        "row": tool_definition("", ["id"], id={"type": "string"})["inputSchema"],
        "unused": {},
    }
    assert signatures(
        {"s__big": tool_definition("Big.", ["id"], id={"type": "string"}, **many), "s__add": nested}
    ).split("\n") == [
        "s__big(id, …) Big.",
        's__add(rows: {id}[], mode?: "a"|1, n?: integer|null) Adds rows.',
    ]
    assert ['"row"' in definition("s__add", nested), "unused" in definition("s__add", nested)] == [True, False]
