"""A report as text, in each format."""

import importlib
from typing import Literal, get_args

from token_budget.analysis import Report

Format = Literal["table", "json", "markdown", "html"]
FORMATS: tuple[Format, ...] = get_args(Format)


def render(report: Report, format: Format = "table") -> str:
    """The whole report, without colour."""
    text: str = importlib.import_module(f"{__name__}.{format}").render(report)
    return text
