"""Reads a model's family, line and version out of the many ways in which its name is written."""

import re
from dataclasses import dataclass

_VERSION = r"(?P<major>\d)(?:[.-](?P<minor>\d))?(?!\d)"
_CLAUDE_LINE = "(?P<line>haiku|sonnet|opus|fable|mythos)"
_PATTERNS = (
    ("claude", re.compile(rf"(?<![a-z]){_CLAUDE_LINE}-?{_VERSION}")),
    ("claude", re.compile(rf"claude-?{_VERSION}-{_CLAUDE_LINE}")),
    ("claude", re.compile(rf"claude-(?P<line>[a-z]+)-{_VERSION}")),
    # Azure writes 3.5 as 35.
    ("gpt", re.compile(r"gpt-?(?P<major>\d)(?:[.-]?(?P<minor>\d))?(?!\d)(?P<line>o?(?:-[a-z]+)*)")),
    ("o", re.compile(r"(?<![a-z\d])o(?P<major>\d)(?!\d)(?P<line>(?:-[a-z]+)*)")),
    ("gemini", re.compile(rf"gemini-?{_VERSION}(?P<line>(?:-[a-z]+)*)")),
)
# These words pick a snapshot or a setting of a model, not another model.
_SETTINGS = re.compile(r"-(latest|preview|exp|thinking|customtools|low|medium|high|xhigh|v)\b.*")


@dataclass(frozen=True)
class ModelName:
    """`line` is what tells the models of one version apart, such as `sonnet` or `flash-lite`."""

    family: str
    version: tuple[int, int]
    line: str

    def __str__(self) -> str:
        major, minor = self.version
        version = f"{major}.{minor}" if minor else str(major)
        if self.family == "claude":
            return f"claude-{self.line}-{version.replace('.', '-')}"
        return f"o{version}{self.line}" if self.family == "o" else f"{self.family}-{version}{self.line}"


def parse_name(text: str) -> ModelName | None:
    """`text` is in lower case. Whatever a provider puts around the name, such as a region or a date, is ignored."""
    for family, pattern in _PATTERNS:
        if found := pattern.search(text):
            version = int(found["major"]), int(found.groupdict().get("minor") or 0)
            return ModelName(family, version, _SETTINGS.sub("", found["line"]))
    return None
