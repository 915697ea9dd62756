"""Knows some commands that change no file, so that they need not wait for a snapshot. In doubt, it says no."""

from tools.shell.blocklist.bash.budget import Budget, LimitError
from tools.shell.blocklist.bash.parser import Parser
from tools.shell.blocklist.bash.syntax import Command, Group, Node, Pipeline, Quoted, Redirect, Word

_PROGRAMS = frozenset(
    "basename cat cd cmp cut df diff dirname du echo false grep head ls nl pwd readlink realpath sleep stat tail tr "  # noqa: SIM905
    "true type wc which whoami".split()
)
# These write, or run another program, only if given an option that starts so.
_UNLESS = {"find": ("-delete", "-exec", "-ok", "-fls", "-fprint"), "rg": ("--pre", "--hostname-bin")}
_MAX_CHARACTERS = 500


def is_read_only(command: str) -> bool:
    if len(command) > _MAX_CHARACTERS:
        return False
    try:
        parser = Parser(command, Budget())
        return all(map(_reads, parser.commands())) and not parser.has_syntax_error
    except LimitError:
        return False


def _reads(node: Node) -> bool:
    if isinstance(node, Pipeline):
        return all(map(_reads, node.stages))
    if isinstance(node, Group):
        return (
            not (node.words or node.variable) and all(map(_is_harmless, node.redirects)) and all(map(_reads, node.body))
        )
    if not isinstance(node, Command) or node.assignments or not all(map(_is_harmless, node.redirects)):
        return False
    words = [text for word in node.words if (text := _literal(word)) is not None]
    if not words or len(words) < len(node.words):
        return False
    if words[0] in _UNLESS:
        # Braces and patterns could expand to such an option.
        bare = "".join(part for word in node.words for part in word if isinstance(part, str))
        return not any(word.startswith(_UNLESS[words[0]]) for word in words) and set(bare).isdisjoint("{*?[")
    return words[0] in _PROGRAMS


def _is_harmless(redirect: Redirect) -> bool:
    target = _literal(redirect.target)
    if target is None:
        return False
    return redirect.operator == "<" or target == "/dev/null" or (redirect.operator == ">&" and target.isdigit())


def _literal(word: Word) -> str | None:
    texts = [part.text if isinstance(part, Quoted) else part for part in word if isinstance(part, str | Quoted)]
    return "".join(texts) if len(texts) == len(word) else None
