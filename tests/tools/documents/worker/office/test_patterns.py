"""The readers' regular expressions must mean the same on every Python that the server supports."""

import importlib
import pkgutil
import re

from tools.documents.worker import office

ALWAYS_RIGHT = {"ATOMIC_GROUP", "IN", "ANY", "LITERAL", "NOT_LITERAL"}


def possessive_bodies(node):
    if isinstance(node, tuple) and node and str(node[0]) == "POSSESSIVE_REPEAT":
        yield node[1][2]
    if isinstance(node, tuple | list | re._parser.SubPattern):
        for child in node:
            yield from possessive_bodies(child)


def test_a_group_that_repeats_possessively_is_atomic():
    """Before Python 3.11.5, as on Debian 12, `(?:ab)*+` keeps the "a" of a turn that fails. `(?>ab)*+` does not."""
    names = (module.name for module in pkgutil.walk_packages(office.__path__, f"{office.__name__}."))
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    patterns = [value for value in values if isinstance(value, re.Pattern)]
    assert patterns
    for pattern in patterns:
        for body in possessive_bodies(re._parser.parse(pattern.pattern, pattern.flags)):
            assert len(body) == 1, pattern.pattern
            assert str(body[0][0]) in ALWAYS_RIGHT, pattern.pattern
