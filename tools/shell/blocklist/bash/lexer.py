"""Reads shell words: quotes, expansions and the bodies of here-documents."""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from tools.shell.blocklist.bash.braces import expand_braces
from tools.shell.blocklist.bash.budget import Budget
from tools.shell.blocklist.bash.escapes import unescape
from tools.shell.blocklist.bash.syntax import (
    Arithmetic,
    Group,
    Node,
    Parameter,
    Part,
    Quoted,
    Redirect,
    Substitution,
    Word,
)


class Context(NamedTuple):
    """The lexing rules inside one construct, such as double quotes. Each `opener` is closed by `stops[0]`."""

    plain: re.Pattern[str]
    stops: str
    opener: str
    quoted: bool


def _context(stops: str, opener: str = "", *, quoted: bool = False) -> Context:
    special = re.escape(stops + opener + '\\$`"' + ("" if quoted else "'<>"))
    return Context(re.compile(f"[^{special}]+"), stops, opener, quoted)


_WORD = _context(" \t\n|&;()<>")
_DOUBLE_QUOTES = _context('"', quoted=True)
_HERE_DOCUMENT = _context("", quoted=True)
_ARITHMETIC = _context(")", "(", quoted=True)
_SUBSCRIPT = _context("]", "[", quoted=True)
_PATTERN_LIST = _context(")", "(")
_ARGUMENT = _context("}")
_QUOTED_ARGUMENT = _context("}", quoted=True)

_CONTINUATIONS = re.compile(r"(?>\\\n)*+")
_SINGLE_QUOTED = re.compile(r"[^']*+")
_ANSI_QUOTED = re.compile(r"(?>[^'\\]++|\\.)*+", re.DOTALL)
_BACKTICKED = re.compile(r"(?>[^`\\]++|\\.)*+", re.DOTALL)
_BACKTICK_ESCAPE = re.compile(r"\\([$`\\])|\\\n")
_QUOTED_BACKTICK_ESCAPE = re.compile(r'\\([$`\\"])|\\\n')
_SHORT_NAME = re.compile(r"[A-Za-z_](?>\w|\\\n)*+|[0-9@*#?$!-]", re.ASCII)
_BRACED_NAME = re.compile(r"([!#](?=[\w@*]))?(\w++|[@*#?$!-]|)", re.ASCII)
_OPERATOR = re.compile(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@]|")
_LINE = re.compile(r"[^\n]*+")
_CONTINUED_LINE = re.compile(r"(?>[^\n\\]++|\\.?)*+", re.DOTALL)
_QUOTING = re.compile(r"""\$?'([^']*)'|\$?"([^"]*)"|\\(.)""", re.DOTALL)


class Lexer(ABC):
    """On bad syntax it sets `has_syntax_error` and reads on, since a shell runs the lines before an error."""

    def __init__(self, text: str, budget: Budget) -> None:
        self.text = text
        self.position = 0
        self.has_syntax_error = False
        self.budget = budget
        self._pending_documents: list[tuple[Redirect, str]] = []
        self._open_substitutions = 0

    @abstractmethod
    def commands(self, *closers: str) -> list[Node]:
        """Reads up to one of `closers`, which is left unread."""

    def take(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.position)
        if found:
            self.position += len(expected)
        return found

    def require(self, expected: str) -> None:
        if not self.take(expected):
            self.has_syntax_error = True

    def scan(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.position)
        if not found:
            return ""
        self.position = found.end()
        return found[0]

    def word(self) -> Word:
        word = self._parts(_WORD)
        while word and self.text[self.position - 1] in "?*+@!" and self.take("("):
            word += ["(", *self._enclosed(_PATTERN_LIST), ")", *self._parts(_WORD)]
        return word

    def subscript(self) -> Word | None:
        return self._enclosed(_SUBSCRIPT) if self.take("[") else None

    def arithmetic(self) -> Word | None:
        """Reads `((...))`, or nothing where the two parentheses turn out to open subshells."""
        start, broken, pending = self.position, self.has_syntax_error, len(self._pending_documents)
        if not self.take("(("):
            return None
        expression = self._enclosed(_ARITHMETIC)
        if self.take(")"):
            return [Arithmetic(expression)]
        self.budget.spend(self.position - start)
        self.position, self.has_syntax_error = start, broken
        del self._pending_documents[pending:]
        return None

    def redirect(self, operator: str) -> Redirect:
        start = self.position
        redirect = Redirect(operator, self.word())
        self.has_syntax_error |= not redirect.target
        if operator in ("<<", "<<-"):
            self._pending_documents.append((redirect, self.text[start : self.position].replace("\\\n", "")))
        return redirect

    def here_documents(self) -> None:
        """Reads the bodies of the here-documents that the previous line opened."""
        pending, self._pending_documents = self._pending_documents, []
        for redirect, as_written in pending:
            delimiter = _QUOTING.sub(r"\1\2\3", as_written)
            expands = delimiter == as_written
            body = self._lines_before(delimiter, expands=expands, strips_tabs=redirect.operator == "<<-")
            redirect.target = self._sublexer(body)._parts(_HERE_DOCUMENT) if expands else [Quoted(body)]

    def _lines_before(self, delimiter: str, *, expands: bool, strips_tabs: bool) -> str:
        lines = []
        while self.position < len(self.text):
            line = self.scan(_CONTINUED_LINE if expands else _LINE).replace("\\\n", "")
            line = line.lstrip("\t") if strips_tabs else line
            if self._open_substitutions and line.startswith(delimiter + ")"):
                self.position -= len(line) - len(delimiter)
                break
            self.take("\n")
            if line == delimiter:
                break
            lines.append(line + "\n")
        return "".join(lines)

    def _sublexer(self, text: str) -> Self:
        self.budget.spend(len(text) // 8)
        return type(self)(text, self.budget)

    def _enclosed(self, context: Context) -> Word:
        with self.budget:
            parts = self._parts(context)
        self.require(context.stops[0])
        return parts

    def _parts(self, context: Context) -> Word:
        parts: Word = []
        depth = 0
        while True:
            if plain := self.scan(context.plain):
                parts.append(Quoted(plain) if context.quoted else plain)
            sign = self.text[self.position : self.position + 1]
            if not context.quoted and (self.take("<(") or self.take(">(")):
                parts.append(self._substitution(sign, ")", quoted=True))
                continue
            if not sign or (sign in context.stops and not depth):
                return parts
            self.position += 1
            if context.opener:
                depth += (sign == context.opener) - (sign == context.stops[0])
            parts += self._after(sign, context)

    def _after(self, sign: str, context: Context) -> Word:
        if sign == "\\":
            escaped = self.text[self.position : self.position + 1]
            self.position += len(escaped)
            if escaped == "\n":
                return []
            stays = context.quoted and escaped not in "$`\\" + context.stops
            return [Quoted(sign + escaped if stays else escaped)]
        if sign == "$":
            return self._after_dollar(context)
        if sign == "`":
            return [self._backticks(context)]
        if sign == "'":
            return [Quoted(self._read_through(_SINGLE_QUOTED, "'"))]
        if sign == '"' and context is not _HERE_DOCUMENT:
            return self._enclosed(_DOUBLE_QUOTES) or [Quoted("")]
        return [Quoted(sign) if context.quoted else sign]

    def _backticks(self, context: Context) -> Substitution:
        escape = _QUOTED_BACKTICK_ESCAPE if context is _DOUBLE_QUOTES else _BACKTICK_ESCAPE
        text = escape.sub(r"\1", self._read_through(_BACKTICKED, "`"))
        inner = self._sublexer(text)
        body = inner.commands()
        self.has_syntax_error |= inner.has_syntax_error
        # To bash's brace expansion, a quote inside these backticks closes the outer quotes. It may therefore expand
        # braces in this text before parsing it, so each variant is checked too.
        if context is _QUOTED_ARGUMENT:
            exposed: Word = [piece if n % 2 else Quoted(piece) for n, piece in enumerate(re.split('(?=")', text))]
            variants = expand_braces(exposed, self.budget)
            for variant in variants if len(variants) > 1 else []:
                pieces = [part.text if isinstance(part, Quoted) else str(part) for part in variant]
                body.append(Group(self._sublexer("".join(pieces)).commands()))
        return Substitution("$", body, context.quoted)

    def _read_through(self, body: re.Pattern[str], closer: str) -> str:
        text = self.scan(body)
        self.require(closer)
        return text

    def _after_dollar(self, context: Context) -> Word:
        self.scan(_CONTINUATIONS)
        if name := self.scan(_SHORT_NAME):
            return [Parameter(name.replace("\\\n", ""), context.quoted)]
        if self.take("{"):
            return [self._braced(context.quoted)]
        if expression := self.arithmetic():
            return expression
        if self.take("("):
            return [self._substitution("$", ")", quoted=context.quoted)]
        if (old_arithmetic := self.subscript()) is not None:
            return [Arithmetic(old_arithmetic)]
        if not context.quoted and self.take("'"):
            return [Quoted(unescape(self._read_through(_ANSI_QUOTED, "'")).partition("\0")[0])]
        if not context.quoted and self.take('"'):
            return self._after('"', context)
        return [Quoted("$")]

    def _braced(self, quoted: bool) -> Part:
        if any(map(self.take, " \t\n|")):
            return self._substitution("$", "}", quoted=quoted)
        head = self.scan(_BRACED_NAME)
        prefix = head[0] if len(head) > 1 and head[0] in "!#" else ""
        subscript = self.subscript()
        operator = self.scan(_OPERATOR)
        # In "${x#pattern}" the outer double quotes do not apply to the pattern; in "${x:-default}" they do.
        inherits = quoted and operator.lstrip(":") in ("-", "=", "+", "")
        argument = self._enclosed(_QUOTED_ARGUMENT if inherits else _ARGUMENT)
        return Parameter(head.removeprefix(prefix), quoted, prefix, subscript, operator, argument)

    def _substitution(self, kind: str, closer: str, *, quoted: bool) -> Substitution:
        outer, self._pending_documents = self._pending_documents, []
        self._open_substitutions += 1
        body = self.commands(closer)
        self._open_substitutions -= 1
        self.require(closer)
        outer += self._pending_documents
        self._pending_documents = outer
        return Substitution(kind, body, quoted)
