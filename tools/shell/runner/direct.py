"""Starts a plain command without bash, as make does. Starting bash takes as long as many commands do."""

import os
import re

# Nothing in a word expands, and the first one is no assignment.
_WORD = re.compile(rb"""(?:[\w./:@%+,=-]|'[^']*'|"[^"$`\\!]*")+""")
_PLAIN = re.compile(rb"[ \t]*[\w./+-]+(?:[ \t]+(?>%b))*[ \t\n]*" % _WORD.pattern)
_QUOTED = re.compile(rb"""'([^']*)'|"([^"]*)\"""")
_BASH_OWN = frozenset(
    b". alias bg bind break builtin caller case cd command compgen complete compopt continue coproc declare dirs"
    b" disown do done echo elif else enable esac eval exec exit export false fc fg fi for function getopts hash help"
    b" history if in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select"
    b" set shift shopt source suspend test then time times trap true type typeset ulimit umask unalias unset until"
    b" wait while".split()
)
# With any of these, bash may do more than find the program and run it.
_CHANGES_BASH = ("BASH", "SHELLOPTS", "POSIXLY_CORRECT", "EXECIGNORE", "SHLVL", "PWD", "OLDPWD")


class Direct:
    def __init__(self, environment: dict[str, str], cwd: str) -> None:
        self._is_possible = not any(name.startswith(_CHANGES_BASH) for name in environment)
        self._folders = [os.fsencode(folder or ".") for folder in environment["PATH"].split(":")]
        variables = environment | {"PWD": cwd, "SHLVL": "0"}
        self._environment = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}

    def program_of(self, script: bytes) -> tuple[bytes, list[bytes], dict[bytes, bytes]] | None:
        """What bash would execute: the path, the arguments and the variables. None if it takes bash to tell."""
        if not self._is_possible or not _PLAIN.fullmatch(script):
            return None
        words = [_QUOTED.sub(lambda found: found[1] or found[2] or b"", word) for word in _WORD.findall(script)]
        if (name := words[0]) in _BASH_OWN:
            return None
        for path in [name] if b"/" in name else (b"%b/%b" % (folder.rstrip(b"/"), name) for folder in self._folders):
            if os.access(path, os.X_OK) and os.path.isfile(path):
                return path, words, self._environment | {b"_": path}
        return None
