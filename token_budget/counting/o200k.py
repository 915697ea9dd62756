"""OpenAI's tokenizer."""

import importlib
import re
from collections.abc import Callable

from token_budget.errors import BudgetError

_SURROGATE = re.compile("[\ud800-\udfff]")


class O200k:
    estimate: str | None = None

    def __init__(self) -> None:
        try:
            self._batch_count: Callable[..., list[int]] = importlib.import_module("toktok").batch_count
        except ModuleNotFoundError:
            raise BudgetError("This count needs toktok-rs, which has no build for musl or Windows on ARM.") from None

    def count(self, text: str) -> int:
        if not text.isascii():
            text = _SURROGATE.sub("\ufffd", text)
        return self._batch_count([text], "o200k_base", threads=1)[0]
