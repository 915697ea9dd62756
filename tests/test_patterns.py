"""Regular expressions must mean the same on every Python that the server supports."""

import contextlib
import importlib
import pkgutil
import re

ALWAYS_RIGHT = {"ATOMIC_GROUP", "IN", "ANY", "LITERAL", "NOT_LITERAL"}


def modules():
    for package in map(importlib.import_module, ["server", "token_budget", "tools"]):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            # Some modules load on one platform only.
            with contextlib.suppress(ImportError, AttributeError, OSError):
                if not module.name.endswith("__main__"):
                    yield importlib.import_module(module.name)


def patterns_in(value):
    if isinstance(value, re.Pattern):
        yield value
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from patterns_in(item)


def possessive_bodies(node):
    if isinstance(node, tuple) and node and str(node[0]) == "POSSESSIVE_REPEAT":
        yield node[1][2]
    if isinstance(node, tuple | list | re._parser.SubPattern):
        for child in node:
            yield from possessive_bodies(child)


def test_a_group_that_repeats_possessively_is_atomic():
    """Before Python 3.11.5, as on Debian 12, `(?:ab)*+` keeps the "a" of a turn that fails. `(?>ab)*+` does not."""
    bodies = [
        (pattern.pattern, body)
        for module in modules()
        for pattern in patterns_in(vars(module))
        for body in possessive_bodies(re._parser.parse(pattern.pattern, pattern.flags))
    ]
    assert bodies
    assert {text for text, body in bodies if len(body) != 1 or str(body[0][0]) not in ALWAYS_RIGHT} == set()
