"""Checking a call's arguments, since the model may have seen only a short signature of the tool."""

import functools
import itertools
import json
from typing import Any

from jsonschema import Draft202012Validator, exceptions, validators  # type: ignore[import-untyped]
from referencing import Registry

from token_budget.schema import Schema, properties
from token_budget.text import shorten

_MORE_PROPERTIES = ("additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "if", "$ref")


def problems(schema: Schema, arguments: dict[str, Any]) -> list[str]:
    """What is wrong with `arguments`. With a schema that cannot be followed, the server alone judges."""
    try:
        errors = list(itertools.islice(_validator(json.dumps(schema)).iter_errors(arguments), 5))
    except Exception:
        return []
    best = (exceptions.best_match([error]) for error in errors)
    return [
        f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {shorten(error.message, 200)}" for error in best
    ]


def undeclared(schema: Schema, arguments: dict[str, Any]) -> list[str]:
    """The arguments that the schema neither lists nor invites."""
    if "properties" not in schema or any(schema.get(keyword, False) is not False for keyword in _MORE_PROPERTIES):
        return []
    return [key for key in arguments if key not in properties(schema)]


@functools.lru_cache(maxsize=256)
def _validator(schema_text: str) -> Any:
    schema = json.loads(schema_text)
    dialect = validators.validator_for(schema, default=Draft202012Validator)
    # Patterns are in JavaScript's dialect, and could stall every other call. Generated schemas often say `oneOf`
    # for choices that overlap.
    lenient = validators.extend(dialect, {"pattern": lambda *_: None, "oneOf": dialect.VALIDATORS.get("anyOf")})
    # With an empty registry, no `$ref` is ever fetched.
    return lenient({key: value for key, value in schema.items() if key != "$schema"}, registry=Registry())
