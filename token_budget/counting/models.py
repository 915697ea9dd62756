"""The known models, and the nearest of them for any other name. Every fact about them is in models.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

from token_budget.counting.model_names import ModelName, parse_name
from token_budget.errors import BudgetError

DEFAULT_MODEL = "claude-sonnet-4-6"

_LONGEST_NAME = 300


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
    window_is_chosen: bool = False
    """The user gave the window, with `[1m]` or `--window`."""

    @property
    def parsed_name(self) -> ModelName:
        parsed = parse_name(self.name)
        assert parsed
        return parsed

    def with_window(self, window: int) -> "Model":
        return replace(self, window=window, window_is_chosen=True)


@cache
def _data() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("models.toml").read_text(encoding="utf-8"))


@cache
def known_models() -> Mapping[str, Model]:
    models = {}
    for group in _data()["group"]:
        shared = {key: value for key, value in group.items() if key not in ("models", "basis")}
        for name, facts in group["models"].items():
            facts = shared | facts
            models[name] = Model(name=name, **facts | _data()["sources"][facts["source"]])
    return MappingProxyType(models)


def find_model(name: str) -> Model:
    """Accepts aliases, snapshots, `[1m]`, and the ids of Bedrock, Vertex, Azure and routers, in any letter case."""
    text = re.sub(r"[\s_]+", "-", name.strip().lower()[-_LONGEST_NAME:]).rpartition("/")[2]
    plain = text.removesuffix("[1m]")
    alias = plain.rpartition("claude-")[2].removesuffix("-latest")
    if not (parsed := parse_name(_data()["aliases"].get(alias, plain))):
        raise BudgetError(
            f"unknown model {name!r}: it names no version of Claude, GPT or Gemini. "
            f"Known models: {', '.join(known_models())}"
        )
    model = known_models().get(str(parsed)) or _as_nearest_kin(parsed)
    return model if plain == text else model.with_window(1_000_000)


def _as_nearest_kin(name: ModelName) -> Model:
    """The newest model that is not newer, from the same line if there is one. Only that line's price applies."""
    family = [model for model in known_models().values() if model.parsed_name.family == name.family]
    earlier = [model for model in family if model.parsed_name.version <= name.version]
    # A new generation changes the tokenizer and the rendering more than a line does.
    generation = max((model.parsed_name.version[0] for model in earlier), default=None)

    def nearness(model: Model) -> tuple[object, ...]:
        known = model.parsed_name
        shared = len(known.line) if name.line.startswith(known.line) else -1
        return known.version[0] == generation, known.line == name.line, known.version, shared

    if earlier:
        kin = max(earlier, key=nearness)
    else:
        kin = replace(min(family, key=lambda model: model.parsed_name.version), window=None)
    reason = f"{name} is not known here, so it is counted as {kin.name}"
    if kin.parsed_name.line == name.line and kin.price is not None:
        return replace(kin, name=str(name), estimate=f"{reason}, and at its price")
    return replace(kin, name=str(name), estimate=reason, price=None, cached_price=None)
