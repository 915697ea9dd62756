"""Word expansion: all the arguments that a word may expand to."""

import re
from collections.abc import Callable
from itertools import chain

from tools.shell.blocklist.bash.braces import expand_braces
from tools.shell.blocklist.bash.budget import Budget
from tools.shell.blocklist.bash.syntax import (
    UNKNOWN,
    UNKNOWN_OR_ABSENT,
    Arithmetic,
    Assignment,
    Parameter,
    Part,
    Quoted,
    Substitution,
    Word,
)
from tools.shell.blocklist.operators import slice_of, transform
from tools.shell.blocklist.variables import ARGUMENTS, BLANKS, UNKNOWN_VALUE, Value, Variables

_INDEX = re.compile(r"-?\d{1,4}", re.ASCII)
_ELEMENT_KEY = re.compile(r"\A\[[^]]*\]=")

# The expansion of one part of a word, and whether field splitting applies to it.
_Piece = tuple[Value, bool]


class Expander:
    """Methods return all possible results. `substitute` checks a substitution's commands and returns their output."""

    def __init__(self, variables: Variables, budget: Budget, substitute: Callable[[Substitution], list[str]]) -> None:
        self._variables = variables
        self._budget = budget
        self._substitute = substitute

    def visit(self, word: Word) -> None:
        """Judges the commands inside a word whose value does not matter."""
        for braced in expand_braces(word, self._budget):
            for part in braced:
                if not isinstance(part, str | Quoted):
                    self._pieces(part)

    def fields(self, word: Word) -> list[Value]:
        if len(word) == 1 and isinstance(word[0], str) and "{" not in word[0]:
            return [(word[0],)]
        return self.joined([self._split_word(braced) for braced in expand_braces(word, self._budget)])

    def joined(self, choices: list[list[Value]]) -> list[Value]:
        results = []
        for picked in self._budget.combinations(choices):
            self._budget.spend(0, sum(map(len, picked)) * 4)
            results.append(tuple(chain.from_iterable(picked)))
        return list(dict.fromkeys(results))

    def texts(self, word: Word) -> list[str]:
        """Expand as in an assignment: with no brace expansion and no field splitting."""
        picks = self._budget.combinations([self._pieces(part) for part in word])
        return list(dict.fromkeys("".join(" ".join(value) for value, _ in self._charged(pieces)) for pieces in picks))

    def assign(self, assignment: Assignment) -> None:
        old = self._variables.get(assignment.name)
        if assignment.is_array:
            arrays = self.joined([self.fields(word) for word in assignment.words])
            new = [tuple(_ELEMENT_KEY.sub("", element) for element in array) for array in arrays]
            self._variables.set(assignment.name, self.joined([old, new]) if assignment.appends else new)
            return
        keys = ["0"] if assignment.subscript is None else self.texts(assignment.subscript)
        texts = self.texts(assignment.words[0])
        if keys == ["0"] and not assignment.appends:
            old = list(dict.fromkeys(("", *array[1:]) for array in old))
        values = []
        for array, (key,), (text,) in self._budget.combinations([old, _as_values(keys), _as_values(texts)]):
            index = int(key) if _INDEX.fullmatch(key) else len(array)
            start = "".join(array[index:][:1]) if assignment.appends else ""
            self._budget.spend(0, len(start) + len(array))
            values.append((*array[:index], start + text, *array[index:][1:]))
        self._variables.set(assignment.name, values)

    def _charged(self, pieces: tuple[_Piece, ...]) -> tuple[_Piece, ...]:
        for value, _ in pieces:
            self._budget.spend(len(value) // 4, sum(map(len, value)))
        return pieces

    def _split_word(self, word: Word, *, splits_text: bool = False) -> list[Value]:
        choices = [[((part,), splits_text)] if isinstance(part, str) else self._pieces(part) for part in word]
        separators = dict.fromkeys("".join(value[:1]).replace(UNKNOWN, BLANKS) for value in self._variables.get("IFS"))
        picks = self._budget.combinations(choices)
        self._budget.spend((len(separators) - 1) * len(picks) * len(word))
        return list(
            dict.fromkeys(self._split_at_ifs(self._charged(pieces), ifs[:8]) for pieces in picks for ifs in separators)
        )

    def _split_at_ifs(self, pieces: tuple[_Piece, ...], separators: str) -> Value:
        fields: list[list[str]] = [[]]
        for value, splits in pieces:
            for index, element in enumerate(value):
                if index:
                    fields.append([])
                if not splits:
                    fields[-1].append(element)
                    continue
                for separator in separators[1:]:
                    element = element.replace(separator, separators[0])
                first, *others = element.split(separators[0]) if separators else [element]
                self._budget.spend(len(others))
                fields[-1] += filter(None, [first])
                fields += [[other] if other else [] for other in others]
        unknown = UNKNOWN_OR_ABSENT if all(splits for _, splits in pieces) else UNKNOWN
        texts = map("".join, filter(None, fields))
        if len(pieces) == 1 and not pieces[0][1]:
            return tuple(texts)  # Unchanged, so that an UNKNOWN_OR_ABSENT element of an array keeps that mark.
        return tuple(unknown if text and not text.strip(UNKNOWN) else text for text in texts)

    def _pieces(self, part: Part) -> list[_Piece]:
        self._budget.spend(1)
        if isinstance(part, str | Quoted):
            return [((part if isinstance(part, str) else part.text,), False)]
        if isinstance(part, Substitution):
            return [((output.rstrip("\n"),), not part.quoted) for output in self._substitute(part)]
        with self._budget:
            if isinstance(part, Arithmetic):
                self.texts(part.expression)
                return [(UNKNOWN_VALUE, False)]
            return self._parameter(part)

    def _parameter(self, parameter: Parameter) -> list[_Piece]:
        values, is_list = self._selected(parameter)
        operator = parameter.operator
        if operator.lstrip(":") in ("-", "=", "+", "?"):
            return self._with_default(parameter, values)
        if operator or parameter.argument:
            picks = self._budget.combinations([values, _as_values(self.texts(parameter.argument))])
            values = [
                slice_of(value, argument)
                if is_list and operator == ":"
                else tuple(transform(element, operator or "@", argument, self._budget) for element in value)
                for value, (argument,) in picks
            ]
        return [(value, not parameter.quoted) for value in dict.fromkeys(values)]

    def _with_default(self, parameter: Parameter, values: list[Value]) -> list[_Piece]:
        sign = parameter.operator[-1]
        defaults = self._split_word(parameter.argument, splits_text=True)
        empty_counts = parameter.operator[0] == ":"
        present = [value for value in values if any(value) or not empty_counts]
        may_be_set = bool(present)
        # An empty value also stands for a variable that is unset.
        may_be_unset = not all("".join(value).strip(UNKNOWN) for value in values)
        if sign == "+":
            present = [("",)] if may_be_unset else []
        pieces = [(value, not parameter.quoted) for value in present]
        if sign != "?" and (may_be_set if sign == "+" else may_be_unset):
            pieces += [(default, False) for default in defaults]
            if sign == "=":
                self._variables.set(parameter.name, present + [(" ".join(default),) for default in defaults])
        return pieces or [(UNKNOWN_VALUE, False)]

    def _selected(self, parameter: Parameter) -> tuple[list[Value], bool]:
        """The elements that the name and subscript pick, and whether they are a list."""
        name = parameter.name
        keys = ["0"] if parameter.subscript is None else self.texts(parameter.subscript)
        if name in ("@", "*") or name.isdigit():
            name, keys = ARGUMENTS, [name]
        is_list = keys[0] in ("@", "*")
        arrays = self._variables.get(name)
        self._budget.spend(len(arrays) * len(keys) // 4, sum(map(len, arrays)) * len(keys))
        if parameter.prefix == "#" or (parameter.prefix and is_list):
            return [UNKNOWN_VALUE], False
        if is_list:
            values = [array[name == ARGUMENTS and parameter.operator != ":" :] for array in arrays]
            if keys[0] == "*" and parameter.quoted and parameter.operator != ":":
                self._charged(tuple((value, False) for value in values))
                values = [(" ".join(value),) for value in values]
            return values, True
        values = [(element,) for array in arrays for key in keys for element in _elements(array, key)]
        if parameter.prefix:
            values = [array[:1] for (target,) in values for array in self._variables.get(target)]
        return self._variables.pruned(values), False


def _as_values(texts: list[str]) -> list[Value]:
    return [(text,) for text in texts]


def _elements(array: Value, key: str) -> Value:
    if not _INDEX.fullmatch(key):
        return array or UNKNOWN_VALUE
    return array[int(key) :][:1] or (UNKNOWN_VALUE if array and UNKNOWN in array[-1] else ("",))
