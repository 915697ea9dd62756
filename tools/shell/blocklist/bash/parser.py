"""Reads bash's grammar in one pass, in time that is linear in the text."""

import re

from tools.shell.blocklist.bash.lexer import Lexer
from tools.shell.blocklist.bash.syntax import (
    DECLARING_BUILTINS,
    Assignment,
    Command,
    Function,
    Group,
    Node,
    Pipeline,
    Redirect,
    Word,
)

_SPACE = r"(?>[ \t]++|\\\n)"
_BLANKS = re.compile(rf"{_SPACE}*+(?>\#[^\n]*+)?+")
_TOKEN = re.compile(
    rf"""{_BLANKS.pattern}(?:
        (?P<redirect>(?:\d++|\{{\w++\}})?(?:<<<|<<-?|<[&>]|>[>&|]|[<>](?!\())|&>>?)
      | (?P<operator>;;&?|;&|&&|\|[|&]|[;&|()\n]|\Z)
      | (?P<bare>(?>[^ \t\n|&;()<>'"$`\\]++|\\\n)++)(?![^ \t\n|&;()<>]|[<>]\(|(?<=[?*+@!])\()
      | (?P<word>))""",
    re.VERBOSE,
)
_REDIRECT_OPERATOR = re.compile(r"[<>&].*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+(?=(?:\[(?>[^][\n]|\[[^][\n]{0,99}\]){0,99}+\])?\+?=)", re.ASCII)
_EMPTY_PARENTHESES = re.compile(rf"{_SPACE}*+\({_SPACE}*+\)")
_COPROCESS_NAME = re.compile(rf"{_SPACE}++\w++(?={_SPACE}++(?:\(|(?:\{{|if|for|while|until|case)\s))")
_TIME_OPTIONS = re.compile(rf"(?>{_SPACE}++-[p-](?=\s))*+")
_OPTION = re.compile(rf"{_SPACE}++-")
_CASE_ENDS = (";;", ";&", ";;&")
_CLOSERS = frozenset({")", "}", "then", "elif", "else", "fi", "do", "done", "esac", *_CASE_ENDS})
_OPENERS = frozenset({"(", "{", "[[", "if", "while", "until", "for", "select", "case"})


class Parser(Lexer):
    # What `_peek` last saw: the group of `_TOKEN` that matched, its text and its span.
    _kind = _token = ""
    _start = _end = -1

    def commands(self, *closers: str) -> list[Node]:
        body: list[Node] = []
        with self.budget:
            while (token := self._peek_past_lines()) or self._kind == "word":
                if token in closers:
                    break
                if token in _CLOSERS or (self._kind == "operator" and token != "("):
                    self.has_syntax_error = True
                    self._advance()
                    continue
                chain = self._chain()
                if self._accept("&"):
                    chain = [Group(chain)]
                else:
                    self._accept(";")
                body += chain
        return body

    def _peek(self) -> str:
        """Skips blanks. The next operator or bare word; empty at the end, and before a word with quotes or `$`."""
        if self.position != self._start:
            found = _TOKEN.match(self.text, self.position)
            assert found
            self._kind = found.lastgroup or ""
            self._token = found[self._kind].replace("\\\n", "")
            self._start, self._end = found.span(self._kind)
            self.position = self._start
        return self._token

    def _advance(self) -> None:
        self.position = self._end
        if self._token == "\n":
            self.here_documents()

    def _peek_past_lines(self) -> str:
        while self._peek() == "\n":
            self._advance()
        return self._token

    def _accept(self, *tokens: str) -> bool:
        found = self._peek() in tokens
        if found:
            self._advance()
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            self.has_syntax_error = True

    def _block(self, closer: str) -> list[Node]:
        body = self.commands(closer)
        self._expect(closer)
        return body

    def _next_word(self) -> Word | None:
        token = self._peek()
        if self._kind == "bare":
            self._advance()
            return [token]
        return self.word() if self._kind == "word" else None

    def _words(self) -> list[Word]:
        return list(iter(self._next_word, None))

    def _chain(self) -> list[Node]:
        """`a && b || c`. Commands that may be skipped go into groups, one for each run of `&&`."""
        chain = [self._pipeline()]
        branch: list[Node] = []
        previous = ""
        while (operator := self._peek()) in ("&&", "||"):
            self._advance()
            self._peek_past_lines()
            if not operator == previous == "&&":
                branch = []
                chain.append(Group(branch))
            branch.append(self._pipeline())
            previous = operator
        return chain

    def _pipeline(self) -> Node:
        stages = [self._command()]
        while self._accept("|", "|&"):
            self._peek_past_lines()
            stages.append(self._command())
        return stages[0] if len(stages) == 1 else Pipeline(stages)

    def _command(self) -> Node:
        while (token := self._peek()) in ("!", "time", "coproc"):
            start = self.position
            self._advance()
            self.scan(_COPROCESS_NAME if token == "coproc" else _TIME_OPTIONS)
            if token == "time" and _OPTION.match(self.text, self.position):
                self.position = start  # The keyword has no such option, so this is /usr/bin/time.
                break
        if self.take("!("):  # A negated subshell; anywhere else it is a pattern.
            self.position -= 1
            token = self._peek()
        if token == "function":
            self._advance()
            name = self._peek()
            self._next_word()
            self.scan(_EMPTY_PARENTHESES)
            return self._function(name)
        if token not in _OPENERS:
            return self._simple_command()
        group = self._compound(token)
        self._peek()
        while self._kind == "redirect":
            group.redirects.append(self._redirection())
            self._peek()
        return group

    def _function(self, name: str) -> Function:
        self._peek_past_lines()
        with self.budget:
            return Function(name, self._command())

    def _redirection(self) -> Redirect:
        operator = _REDIRECT_OPERATOR.findall(self._token)[0]
        self._advance()
        self.scan(_BLANKS)
        return self.redirect(operator)

    def _simple_command(self) -> Node:
        command = Command([], [], [])
        assigns = True
        while True:
            token = self._peek()
            if self._kind == "operator":
                break
            if self._kind == "redirect":
                command.redirects.append(self._redirection())
            elif assigns and (name := self.scan(_ASSIGNMENT)):
                command.assignments.append(self._assignment(name))
            else:
                if not command.words:
                    assigns = token in DECLARING_BUILTINS
                command.words.append(self._next_word() or [])
        if token != "(":
            return command
        if len(command.words) == 1 and self.scan(_EMPTY_PARENTHESES):
            return self._function(str(command.words[0][0]) if command.words[0] else "")
        # A call in some other language, such as `print(x)`. A shell runs no part of it.
        self.has_syntax_error = True
        self._compound("(")
        return Group([])

    def _assignment(self, name: str) -> Assignment:
        subscript = self.subscript()
        appends = self.take("+")
        self.require("=")
        if not self.take("("):
            return Assignment(name, subscript, appends, False, [self.word()])
        words = self._words()
        while self._accept("\n"):
            words += self._words()
        self._expect(")")
        return Assignment(name, subscript, appends, True, words)

    def _compound(self, opener: str) -> Group:
        end = self._end
        if expression := self.arithmetic():
            return Group([], [expression])
        self.position = end
        if opener in ("(", "{"):
            return Group(self._block(")" if opener == "(" else "}"))
        if opener in ("while", "until"):
            return Group([*self._block("do"), Group(self._block("done"))], repeats=True)
        if opener in ("for", "select"):
            return self._for()
        if opener == "[[":
            return self._test()
        return self._if() if opener == "if" else self._case()

    def _if(self) -> Group:
        branches: list[Node] = [Group(self.commands("then"))]
        while self._accept("then", "elif", "else"):
            branches.append(Group(self.commands("then", "elif", "else", "fi")))
        self._expect("fi")
        return Group(branches)

    def _for(self) -> Group:
        variable = self._peek()
        if expression := self.arithmetic():
            variable, words = "", [expression]
        else:
            self._next_word()
            self._peek_past_lines()
            words = self._words() if self._accept("in") else [type(self)('"$@"', self.budget).word()]
        self._accept(";")
        closer = "}" if self._peek_past_lines() == "{" else "done"
        self.has_syntax_error |= not self._accept("do", "{")
        return Group(self._block(closer), words, variable, repeats=True)

    def _test(self) -> Group:
        words = []
        while (token := self._peek()) not in ("]]", ";") and self.position < len(self.text):
            if (word := self._next_word()) is not None:
                words.append(word)
                continue
            self._advance()
            if token in ("(", "|"):
                self.take("#")  # Within a regular expression it starts no comment.
        self._expect("]]")
        return Group([], words)

    def _case(self) -> Group:
        group = Group([], [self._next_word() or []])
        self._peek_past_lines()
        self._expect("in")
        while self._peek_past_lines() != "esac":
            self._accept("(")
            group.words += self._words()
            while self._accept("|"):
                group.words += self._words()
            self._expect(")")
            group.body.append(Group(self.commands("esac", *_CASE_ENDS)))
            if not self._accept(*_CASE_ENDS):
                break
        self._expect("esac")
        return group
