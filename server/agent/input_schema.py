"""A tool's arguments as JSON Schema: one `type` for each property, and no `anyOf`, `$ref` or `title`.

Pydantic's own schemas have all three, which cost tokens and which some clients refuse.
"""

import enum
import typing
from collections.abc import Mapping
from typing import Any, Literal

from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from tools.tool import Arguments

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def object_schema(fields: Mapping[str, FieldInfo]) -> dict[str, Any]:
    properties = {
        name: _schema(field.annotation) | ({"description": field.description} if field.description else {})
        for name, field in fields.items()
        if not any(type(mark) is SkipJsonSchema for mark in field.metadata)
    }
    required = [name for name, field in fields.items() if field.is_required()]
    return {"type": "object", "properties": properties, **({"required": required} if required else {})}


def _schema(annotation: Any) -> dict[str, Any]:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Literal:
        return {"type": _JSON_TYPES[type(members[0])], "enum": list(members)}
    if origin in (list, tuple):
        return {"type": "array", "items": _schema(members[0])}
    if origin is dict:
        return {"type": "object"}
    if members:
        # A union or an annotated type. The other types of a union are accepted, but not advertised.
        return _schema(members[0])
    if issubclass(annotation, enum.Enum):
        return _schema(Literal[*(member.value for member in annotation)])
    if issubclass(annotation, Arguments):
        return object_schema(annotation.model_fields)
    return {"type": _JSON_TYPES[annotation]}
