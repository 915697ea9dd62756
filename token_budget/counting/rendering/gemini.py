"""Gemini 2.5 sees a tool as a Python stub, and Gemini 3 as a `declaration:` in a JSON-like notation."""

import json
import re
from typing import Any

from token_budget.schema.definitions import Tool
from token_budget.schema.references import inline
from token_budget.schema.walk import Schema, properties, required, rewrite, without

# Stands for one of Gemini's special tokens, and is counted as one.
_MARKER = "\x01"

_PYTHON_TYPES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


def render_stub(tool: Tool) -> str:
    schema, classes = inline(tool.schema), list[str]()
    arguments = "".join(f"    {field},\n" for field in _fields(schema, _camel_case(tool.name), classes))
    result = "dict"
    if tool.result_schema:
        result = _python_type(inline(tool.result_schema), _camel_case(tool.name) + "Response", classes)
    function = f"def {tool.name}(\n{arguments}) -> {result}:\n{_docstring(tool.description, 'Args', schema)}\n"
    return "".join(classes) + function


def _fields(schema: Schema, owner: str, classes: list[str]) -> list[str]:
    """Each property as `name: type`. The dataclass of each nested object is added to `classes`."""
    needed, fields = required(schema), []
    for name, child in properties(schema).items():
        field = f"{name}: {_python_type(child, owner + _camel_case(name), classes)}"
        if child.get("default") is not None:
            field += f" | None = {child['default']!r}"
        elif name not in needed:
            field = field.removesuffix(" | None") + " | None = None"
        fields.append(field)
    return fields


def _python_type(schema: object, name: str, classes: list[str]) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if isinstance(values := schema.get("enum"), list):
        return f"Literal{values!r}"
    if properties(schema):
        fields = "".join(f"  {field}\n" for field in _fields(schema, name, classes))
        docstring = _docstring(schema.get("description", ""), "Attributes", schema)
        classes.append(f"@dataclasses.dataclass(kw_only=True)\nclass {name}:\n{docstring}{fields}\n\n")
        return name
    if isinstance(choices := schema.get("anyOf") or schema.get("oneOf"), list):
        return " | ".join(_python_type(choice, name, classes) for choice in choices)
    kinds = schema.get("type")
    names = dict.fromkeys(str(kind).lower() for kind in (kinds if isinstance(kinds, list) else [kinds]))
    known = _PYTHON_TYPES | {"object": "dict"}
    if "array" in names:
        known["array"] = f"list[{_python_type(schema.get('items'), name, classes)}]"
    return " | ".join(known.get(kind, "Any") for kind in names)


def _docstring(text: object, heading: str, schema: Schema) -> str:
    entries = "".join(f"    {name}: {child.get('description', '')}\n" for name, child in properties(schema).items())
    indented = re.sub(r"\n(?=.)", "\n  ", str(text))
    return f'  """{indented}\n\n  {heading}:\n{entries}  """\n'


def _camel_case(name: str) -> str:
    # The limit keeps a class's name, which holds those of all its parents, from growing with the input.
    return "".join(word.capitalize() for word in re.split(r"[\W_]+", name[:64]))


def render_declaration(tool: Tool) -> str:
    parameters = rewrite(inline(tool.schema), _supported)
    described: dict[str, Any] = {"description": tool.description} if tool.description else {}
    if tool.result_schema:
        described["response"] = rewrite(inline(tool.result_schema), _supported)
    return f"{_MARKER}declaration:{tool.name}{_value(described | {'parameters': parameters})}{_MARKER}"


def _supported(schema: Schema) -> Schema:
    empty = [key for key in ("properties", "required") if not schema.get(key)]
    schema = without(schema, "additionalProperties", "$schema", *empty)
    if isinstance(schema.get("type"), str):
        schema["type"] = schema["type"].upper()
    return schema


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_value(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_value, value)) + "]"
    return f"{_MARKER}{value}{_MARKER}" if isinstance(value, str) else json.dumps(value)
