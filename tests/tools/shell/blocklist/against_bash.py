"""Compares the blocklist with real bash on generated commands. The rules name only a canary that logs its arguments.

For a long run: python -m tests.tools.shell.blocklist.against_bash SECONDS [FIRST_SEED]
"""

import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tools.base.errors import RefusedError
from tools.shell.blocklist import Blocklist

BLOCKLIST = Blocklist(["canary -rf", "tripwire"])
# All that a generated command finds on its PATH, beside the canaries.
HARMLESS = ["bash", "cat", "env", "find", "nice", "nohup", "tee", "timeout", "xargs", "echo", "true"]
CALLS = [
    *["canary -rf x", "canary -fr x", "canary x -r -f", "canary -vrf", "tripwire", "tripwire x"],
    *["canary -r x", "canary -f x", "canary -- -rf", "echo tripwire", "echo canary -rf", "true tripwire"],
]
# In each form, CODE is the inner command, QUOTED is it as one word, ARGV is a plain call, and N is a fresh number.
AROUND_ARGV = [
    *["env A=1 ARGV", "env -u tripwire ARGV", "nice -n 1 ARGV", "nice --adj 1 ARGV", "nohup ARGV", "command ARGV"],
    *["timeout -k 9 9 ARGV", "timeout --sig TERM 9 ARGV", "(exec -a other ARGV)", "echo y | xargs -n 1 ARGV"],
    *["echo ARGV | xargs env", "find . -maxdepth 0 -exec ARGV \\;", "A=1 ARGV", "2>&1 ARGV", "time -p ARGV"],
    *['aN=(ARGV); "${aN[@]}"', "aN=(); aN+=(ARGV); ${aN[*]}", 'fN() { "$@"; }; fN ARGV', '(set -- ARGV; "$@")'],
    *['(set -- y ARGV; shift; "$@")', "bash -c '\"$@\"' _ ARGV", "bash -c '$0 \"$@\"' ARGV", "$(echo ARGV)"],
    *["echo ARGV | while read vN; do $vN; done", "$(printf '%s ' ARGV)", "$unset ARGV", 'aN=(y ARGV); "${aN[@]:1}"'],
    *["echo ARGV", ": ARGV", "aN=(ARGV)", "for vN in ARGV; do :; done", 'fN() { echo "$@"; }; fN ARGV'],
]
AROUND_CODE = [
    *["true; CODE", "true && { CODE\n}", "false || ( CODE\n)", "{ CODE\n} | cat", "{ CODE\n} & wait", "! { CODE\n}"],
    *["if true; then CODE\nfi", "if false; then :; elif CODE\nthen :; fi", "for vN in 1; do CODE\ndone"],
    *["for ((iN=0; iN<1; iN++)); do CODE\ndone", "while :; do CODE\nbreak; done", "until CODE\ntrue; do :; done"],
    *["case y in (z) ;; x|y) CODE\n;; esac", "case y in y) :;& z) CODE\nesac", "fN() { CODE\n}; fN", "time { CODE\n}"],
    *["function fN { CODE\n}; fN", ": $( CODE\n)", ': "a $( CODE\n) b"', "cat <( CODE\n)", ": ${u:-$( CODE\n)}"],
    *[": \"${u:-'$( CODE\n)'}\"", ": ${PATH#$( CODE\n)}", "vN=$( CODE\n)", ": $(( $( { CODE\n} >&2) + 1 ))"],
    *["[[ -n $( CODE\n) ]]", "cat <<EN\n  $( CODE\n)\nEN", ": $((true); CODE\n)"],
    *["((true); CODE\n)", ": BACKTICKED", ': "${u:-BACKTICKED}"', "cat <<EN\nBACKTICKED\nEN", "# it's\nCODE"],
    *["eval QUOTED", "bash -c QUOTED", "bash -o pipefail -c -- QUOTED", "(trap QUOTED EXIT)", "bash <<< QUOTED"],
    *["printf '%s\\n' QUOTED | bash", "printf %s QUOTED | cat | bash -s y", "bash <<'EN'\nCODE\nEN", "vN=QUOTED"],
    *[
        "cat <<'EN' | bash\nCODE\nEN",
        ". <(printf %s QUOTED)",
        'vN=QUOTED; eval "$vN"',
        "vN=QUOTED bash -c 'eval \"$vN\"'",
    ],
    *["printf %s QUOTED > sN; bash sN", "tee sN <<< QUOTED; bash < sN", "printf %s QUOTED > sN", "bash -n -c QUOTED"],
    *["echo QUOTED", "cat <<'EN'\nCODE\nEN", "cat <<-\\EN\nCODE\n\tEN", ": ${u:-QUOTED}", "[[ y == QUOTED ]]"],
    *["case y in QUOTED) ;; esac", "bash -c : QUOTED", "echo a#b; CODE", "cat <<< QUOTED", "echo $# ${#u}; CODE"],
    "cat <<AN <<'BN'; :\ntripwire\nAN\n$(tripwire)\nBN\nCODE",
]
NOISE = [*"'\"`\\\n #;(){}$<", "\\\n", "$(", "${", "<<", "((", "))", "[[ ", " ]]", "$'", "&&", "!", "=", "[", "]"]


def spell(word, rng):
    cut = rng.randrange(1, len(word) + 1)
    head, tail = word[:cut], word[cut:]
    spellings = [
        *[f"'{word}'", f'"{head}"{tail}', f"{head}''{tail}", f"\\{word}", f"{head}\\\n{tail}", f'$"{word}"'],
        *[f"$'\\x{ord(word[0]):x}'{word[1:]}", f"$'\\{ord(word[0]):03o}{word[1:]}'", f"{{{word},}}"],
        *[f"$(echo ' {word}')", f"`printf %s {head}`{tail}"],
    ]
    return rng.choice(spellings) if rng.random() < 0.4 else word


def generate(rng):
    """A command, and whether it should be allowed if bash breaks no rule."""
    code = " ".join(spell(word, rng) for word in rng.choice(CALLS).split())
    if rng.random() < 0.6:
        code = rng.choice(AROUND_ARGV).replace("N", "0").replace("ARGV", code)
    for number in range(1, rng.randrange(1, 5)):
        before, slot, after = _slots(rng.choice(AROUND_CODE).replace("N", str(number)))
        backticked = "`" + code.replace("\\", "\\\\").replace("`", "\\`").replace("$", "\\$") + "\n`"
        code = before + {"CODE": code, "QUOTED": shlex.quote(code), "BACKTICKED": backticked}[slot] + after
    if rng.random() < 0.6:
        # By design, an unknown name followed by a rule's flags is blocked whatever it turns out to be.
        return code, "$unset" not in code
    for _ in range(rng.randrange(1, 3)):
        at = rng.randrange(len(code) + 1)
        code = code[:at] + rng.choice([rng.choice(NOISE), ""]) + code[at + rng.randrange(2) :]
    return code, False


def _slots(form):
    return next(form.partition(slot) for slot in ("CODE", "QUOTED", "BACKTICKED") if slot in form)


class Bench:
    def __init__(self, folder):
        self.folder = folder
        self.log = folder / "log"
        self.programs = folder / "bin"
        self.programs.mkdir()
        for name in HARMLESS:
            (self.programs / name).symlink_to(shutil.which(name))
        for name in ("canary", "tripwire"):
            (self.programs / name).write_text(
                f'#!/bin/sh\nprintf "%s\\t" "\n{name}" "$@" >> {shlex.quote(str(self.log))}\n'
            )
            (self.programs / name).chmod(0o755)

    def run(self, command):
        """Whether bash broke a rule, and whether it ended without complaint."""
        self.log.write_text("")
        with (
            tempfile.TemporaryDirectory(dir=self.folder) as cwd,
            subprocess.Popen(
                [self.programs / "bash", "-c", command],
                cwd=cwd,
                env={"PATH": str(self.programs), "HOME": cwd, "TIMEFORMAT": ""},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as bash,
        ):
            try:
                clean = b": " not in bash.communicate(timeout=2)[1]
            except subprocess.TimeoutExpired:
                os.killpg(bash.pid, signal.SIGKILL)
                clean = False
        return any(map(_is_banned, self.log.read_text(errors="replace").split("\n"))), clean

    def compare(self, seed):
        """The outcome for one seed, and its command."""
        command, exact = generate(random.Random(seed))
        ran, clean = self.run(command)
        try:
            BLOCKLIST.check(command)
        except RefusedError:
            return ("blocked" if ran else "wrongly blocked" if exact and clean else "not comparable"), command
        return ("missed" if ran else "allowed"), command


def _is_banned(call):
    name, *arguments = call.split("\t")
    options = arguments[: [*arguments, "--"].index("--")]
    letters = {letter for word in options if word[:1] == "-" and word[:2] != "--" for letter in word}
    return name == "tripwire" or (name == "canary" and {"r", "f"} <= letters)


def main(seconds, seed=0):
    outcomes = Counter()
    deadline = time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        while time.monotonic() < deadline:
            outcome, command = bench.compare(seed)
            outcomes[outcome] += 1
            if outcome in ("missed", "wrongly blocked"):
                print(seed, outcome, repr(command), flush=True)
            seed += 1
    print(dict(outcomes))
    return bool(outcomes["missed"] or outcomes["wrongly blocked"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
