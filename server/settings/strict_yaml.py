"""YAML in which a repeated key is an error: the second `safety:` would silently drop the first one's rules."""

import re
import unicodedata

import yaml

from tools.base.encoding import decode
from tools.base.wording import readable

MAX_DEPTH = 32
# In the indentation, or after a list's dash or a key's colon. Inside a value or a comment, one may be meant.
_ODD_SPACE = re.compile(r"(?m)^[ -]*+(?:[\w.-]++(?:: *+)?)?(?<![\w.])[\xa0\u2000-\u200b\u202f\u205f\u3000]")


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


def _refuse_odd_spaces(text: str) -> None:
    """Text copied from a web page has these. YAML takes one for a letter, so a key is not what it seems."""
    if found := _ODD_SPACE.search(text):
        character, line = found[0][-1], text.count("\n", 0, found.end()) + 1
        name = f"U+{ord(character):04X} {unicodedata.name(character)}"
        raise ValueError(f"line {line}: it has the character {name} where YAML needs a plain space")


def load_yaml(data: bytes) -> object:
    """Raises ValueError with the place and cause."""
    text = decode(data)
    try:
        _refuse_odd_spaces(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = '. Put a value that starts with * or ! in "quotes"' if re.search("alias|tag", str(error)) else ""
        raise ValueError(readable(f"{line}{error.problem}{hint}")) from None
    # PyYAML lets these through from a tag that does not fit its value, such as `!!bool maybe`.
    except (yaml.YAMLError, RecursionError, LookupError, AttributeError, TypeError, OverflowError) as error:
        raise ValueError(readable(str(error).partition("\n")[0])) from None
