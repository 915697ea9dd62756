import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tools.shell.blocklist.against_bash import HARMLESS, NOISE, Bench
from tools.base.errors import RefusedError
from tools.shell.blocklist import Blocklist

BLOCKLIST = Blocklist(["canary -rf", "tripwire", "git push --force"])
FRAGMENTS = [
    *NOISE,
    *["\0", "\ud800", "²", "|", ",", "..", "-", "--", "*", "@", ":", "/", "%", "x", "1", "x=", "$x", "${x", "${@"],
    *["eval ", "sh -c ", "env ", "xargs ", "printf ", "read ", "set ", "shift ", "unset ", "alias ", "git ", "find "],
    *["for ", "in ", "do ", "done", "case ", "if ", "function ", "time ", "declare -n ", "base64 -d", "canary "],
]


def verdict(command, check=BLOCKLIST.check):
    try:
        check(command)
    except RefusedError as refusal:
        return str(refusal)
    return "allowed"


def filled(unit):
    return unit * (100_000 // len(unit))


@pytest.mark.skipif(sys.platform != "linux" or not all(map(shutil.which, HARMLESS)), reason="needs bash and GNU tools")
def test_agrees_with_real_bash(tmp_path):
    bench = Bench(tmp_path)
    results = [bench.compare(seed) for seed in range(400)]
    assert [result for result in results if result[0] in ("missed", "wrongly blocked")] == []
    outcomes = Counter(outcome for outcome, _ in results)
    assert min(outcomes["blocked"], outcomes["allowed"]) > 80


@settings(max_examples=500)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=14).map("".join))
def test_any_text_gets_a_verdict_and_cannot_hide_the_line_before_it(text):
    for check in (BLOCKLIST.check, BLOCKLIST.check_input):
        assert verdict(text, check).startswith(("allowed", "Blocked"))
        assert verdict("tripwire\n" + text, check).startswith("Blocked")


@pytest.mark.parametrize(
    "unit", ["( ", "$(", "{ ", '"$(', "${x:-", "$((", "if ", "f() ", "a(", "case x in x) ", "eval ", "nice ", "@(${x:-"]
)
def test_deep_nesting_is_refused(unit):
    assert "limit" in verdict(filled(unit))


def test_nesting_within_the_limit_is_judged():
    assert "tripwire" in verdict("echo $(" * 40 + "tripwire" + ")" * 40)
    assert "more than 50 levels" in verdict("echo $(" * 51 + "true" + ")" * 51)


@pytest.mark.parametrize(
    "command",
    [
        "echo " + "{a,b}" * 40,
        "x=ab; " + "x=$x$x; " * 60,
        "x=(a b); " + 'x=("${x[@]}" "${x[@]}"); ' * 60,
        "x=aaaaaaaa; " + "x=${x//a/$x}; " * 9,
        "f0() { :; }; " + "".join(f"f{n + 1}() {{ f{n} a$1; f{n} b$1; }}; " for n in range(15)) + "f15 c",
        "echo a > f; " + "cat f f > g; cat g g > f; " * 40,
    ],
    ids=["braces", "text", "array", "replacement", "functions", "files"],
)
def test_explosion_is_refused(command):
    assert "more than 250,000 words" in verdict(command)


@pytest.mark.parametrize("unit", ["a|", "a b;", "a && ", "a\n", "echo 'b' ", "cat <<A\nx\nA\n", "x=1 ", "echo $x; "])
def test_long_command_is_judged_to_its_end(unit):
    assert verdict(filled(unit) + "a; tripwire").startswith('Blocked by the rule "tripwire"')


def test_threads_share_a_blocklist():
    commands = ["x=tripwire; $x", "$x", "x=true; $x"] * 200
    with ThreadPoolExecutor(8) as pool:
        assert [found == "allowed" for found in pool.map(verdict, commands)] == [False, True, True] * 200
