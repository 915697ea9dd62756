"""The known models. Every fact about them is in models.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import MappingProxyType

from token_budget.errors import BudgetError

DEFAULT_MODEL = "claude-sonnet-4-6"

_SNAPSHOT = re.compile(r"(-(\d{8}|\d{4}-\d\d-\d\d|\d\d-\d\d|\d\d-\d{4}|\d{3}|latest|preview))+$")


@dataclass(frozen=True)
class Model:
    """`estimate` is why the rendering or overhead is uncertain, if it is. Prices are US dollars per million tokens."""

    name: str
    rendering: str
    tokenizer: str
    overhead: int
    source: str
    date: str
    estimate: str | None = None
    window: int | None = None
    price: float | None = None
    cached_price: float | None = None


@cache
def known_models() -> Mapping[str, Model]:
    data = tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))
    models = {}
    for group in data["group"]:
        shared = {key: value for key, value in group.items() if key not in ("models", "basis")}
        for name, facts in group["models"].items():
            facts = shared | facts
            models[name] = Model(name=name, **facts | data["sources"][facts["source"]])
    return MappingProxyType(models)


def find_model(name: str) -> Model:
    """Accepts any letter case, a provider's prefix, and the date or `latest` of a snapshot."""
    models = known_models()
    plain = _SNAPSHOT.sub("", name.strip().lower().rpartition("/")[2][:100])
    if found := models.get(plain) or models.get(plain.replace(".", "-")):
        return found
    raise BudgetError(f"unknown model {name!r}. Known models: {', '.join(models)}")
