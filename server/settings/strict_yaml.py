"""YAML in which a repeated key is an error: the second `safety:` would silently drop the first one's rules."""

import re

import yaml

from tools.base.encoding import decode
from tools.base.wording import readable

MAX_DEPTH = 32


class _Loader(yaml.SafeLoader):
    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: str | None) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise ValueError(f"the key {key.value[:80]!r} is repeated on line {key.start_mark.line + 1}")
                seen.add(key.value)
        return node


def load_yaml(data: bytes) -> object:
    """Raises ValueError with the place and cause."""
    try:
        return yaml.load(decode(data), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = '. Put a value that starts with * or ! in "quotes"' if re.search("alias|tag", str(error)) else ""
        raise ValueError(readable(f"{line}{error.problem}{hint}")) from None
    # PyYAML lets these through from a tag that does not fit its value, such as `!!bool maybe`.
    except (yaml.YAMLError, RecursionError, LookupError, AttributeError, TypeError, OverflowError) as error:
        raise ValueError(readable(str(error).partition("\n")[0])) from None
