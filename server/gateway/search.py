"""Ranking tools for a query: BM25 over stemmed words, in SQLite's FTS5."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Mapping

from server.gateway.catalog import Definition
from token_budget.schema import properties

_MOST_TERMS = 64
# A word in a tool's name says more than one in its description, and one among its arguments says less.
_RANK = "bm25(tools, 3.0, 1.0, 0.3)"
_SYNONYM_WEIGHT = 0.5

_CASE_CHANGE = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(f"([{_UNSPACED}]+)|([^\\W_{_UNSPACED}]+)")
_STOP_WORDS = frozenset(
    re.findall(
        r"\w+",
        """a about am an and any are as at be been but by can could did do does for from had has have how i if in into
        is it its me my of on or our please s should so some t than that the their them then there these they this
        those to us was we were what when where which who why will with would you your""",
    )
)
# Words that tools' authors use for the same thing.
_SYNONYMS = [
    group.split()
    for group in (
        "create add new make insert post",
        "delete remove erase drop",
        "update edit modify change patch set",
        "get read fetch retrieve show view",
        "search find query lookup",
        "list enumerate",
        "run execute evaluate",
        "move rename",
        "write save",
        "stop cancel close",
        "directory folder dir",
        "repository repo",
        "image picture photo screenshot",
        "issue ticket bug",
        "database db sql",
        "url link website",
        "email mail",
    )
]
_ABBREVIATIONS = {"pr": ["pull", "request"], "prs": ["pull", "request"]}


class ToolIndex:
    def __init__(self, tools: Mapping[str, Definition]) -> None:
        self._names = list(tools)
        self._spelled = [" " + " ".join(_words(name)) for name in tools]
        self._database = sqlite3.connect(":memory:")
        self._database.execute(
            "CREATE VIRTUAL TABLE tools USING fts5(name, description, arguments, tokenize='porter unicode61')"
        )
        self._database.executemany(
            "INSERT INTO tools(rowid, name, description, arguments) VALUES (?, ?, ?, ?)",
            ((row, *(" ".join(_words(text)) for text in _fields(*tool))) for row, tool in enumerate(tools.items())),
        )

    def search(self, query: str) -> list[str]:
        """The names of the tools that match any word, best first."""
        words = _words(query)
        terms = list(dict.fromkeys([word for word in words if word not in _STOP_WORDS] or words))[:_MOST_TERMS]
        scores: dict[int, float] = defaultdict(float)
        for term in terms:
            # A word counts once for each tool, by itself or through its best synonym.
            best = self._scores(term)
            for synonym in {other for group in _SYNONYMS if term in group for other in group} - set(terms):
                for row, score in self._scores(synonym).items():
                    best[row] = max(best.get(row, 0), score * _SYNONYM_WEIGHT)
            for row, score in best.items():
                scores[row] += score
        # A query that spells a tool's name means that tool, however common its words are.
        ending = " " + " ".join(words)
        order = sorted(
            scores, key=lambda row: (len(words) < 2 or not self._spelled[row].endswith(ending), -scores[row])
        )
        return [self._names[row] for row in order]

    def close(self) -> None:
        self._database.close()

    def _scores(self, word: str) -> dict[int, float]:
        return dict(self._database.execute(f"SELECT rowid, -{_RANK} FROM tools WHERE tools MATCH ?", [f'"{word}"']))


def _fields(name: str, tool: Definition) -> tuple[str, str, str]:
    title = tool.get("title") or (tool.get("annotations") or {}).get("title") or ""
    arguments = (
        f"{key} {schema.get('description', '')} {schema.get('enum', '')}"
        for key, schema in properties(tool["inputSchema"]).items()
    )
    return name, f"{title} {tool.get('description') or ''}", " ".join(arguments)


def _words(text: str) -> list[str]:
    """`getPage` gives itself and its parts. Scripts that are written without spaces give pairs of characters."""
    words: list[str] = []
    for unspaced, word in _WORD.findall(text):
        if unspaced:
            words += [unspaced[start : start + 2] for start in range(max(1, len(unspaced) - 1))]
        else:
            parts = _ABBREVIATIONS.get(word.lower()) or _CASE_CHANGE.split(word)
            words += [part.lower() for part in ([word, *parts] if len(parts) > 1 else parts)]
    return words
