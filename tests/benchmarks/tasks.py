"""Whole tasks in a copy of toolz, for `task_tokens`. Each checks what the model was shown, and the outcome.

With `fewest_calls`, steps share a command unless one depends on what another shows. Without, each step gets the
server's dedicated tool, where it has one.
"""

from tests.benchmarks.clients import require
from tests.benchmarks.inputs import commit_all, git

LARGEST = "ls -S $(find . -name '*.py') | head -1"
ITERTOOLZ = "toolz/itertoolz.py"


def largest_file(session, fewest_calls):
    """Find the largest .py file; show its line count and first five lines"""
    largest = max(session.workspace.rglob("*.py"), key=lambda file: file.stat().st_size)
    path, lines = str(largest.relative_to(session.workspace)), largest.read_text().splitlines()
    if fewest_calls:
        session.shell.run(f"f=$({LARGEST}); wc -l $f; head -5 $f")
    else:
        # Only our search gives sizes.
        if session.is_ours:
            session.files.glob("*.py")
        else:
            session.shell.run(f"wc -l $({LARGEST})")
        session.files.lines(path, 1, 5)
    session.require_shown(largest.name, str(len(lines)), "\n".join(lines[:5]).strip())


def run_tests(session, fewest_calls):
    """Find the pytest files, run them and report"""
    if fewest_calls:
        session.shell.run("find . -name 'test_*.py'; python -m pytest -q")
    else:
        session.files.glob("test_*.py")
        session.shell.run("python -m pytest -q")
    session.require_shown(*(file.name for file in session.workspace.rglob("test_*.py")), " passed", "[100%]")
    require(" failed" not in session.history[-1].result, session.history[-1].result)


def change_function(session, fewest_calls):
    """Find a function, change it and run its test"""
    path, signature = ITERTOOLZ, "def frequencies"
    old, new = "d = collections.defaultdict(int)", "d = collections.Counter()"
    test = "python -m pytest -q -k test_frequencies"
    before = (session.workspace / path).read_text()
    line = before[: before.index(signature)].count("\n") + 1
    if fewest_calls:
        session.shell.run(f"grep -rhA15 --include='*.py' '{signature}' .; grep -rnI '{signature}' .")
        session.shell.run(f"sed -i '{line},+15s/{old}/{new}/' {path} && {test}")
    else:
        # The filesystem server can neither search text nor read from a given line.
        session.shell.grep(signature)
        session.shell.lines(path, line, 16)
        session.files.edit(path, old, new)
        session.shell.run(test)
    session.require_shown("itertoolz.py", str(line), old, "1 passed")
    require((session.workspace / path).read_text() == before.replace(old, new) != before, "the edit was not made")


def add_and_rebase(session, fewest_calls):
    """Add a function across four files, test, commit, and rebase through a conflict"""
    workspace, curried, tests = session.workspace, "toolz/curried/__init__.py", "toolz/tests/test_itertoolz.py"
    theirs, ours = "Supports Python 3.15.", "New: third."
    commit_all(workspace)
    git(workspace, "switch", "-c", "upstream")
    _replace(workspace / "README.rst", "\nLICENSE\n", f"\n{theirs}\nLICENSE\n")
    git(workspace, "commit", "-am", "Name the newest Python")
    git(workspace, "switch", "work")

    session.shell.run(f"grep -rnw second toolz --include='*.py'; grep -A7 '^def second' {ITERTOOLZ}; head README.rst")
    session.require_shown("def second(seq):", curried, tests, "LICENSE")
    definition = "def third(seq):\n    return nth(2, seq)\n\n\n"
    test = "def test_third():\n    from toolz.curried import third\n    assert third('ABC') == 'C'\n\n\n"
    insertions = (
        (ITERTOOLZ, "'second', ", "'third', "),
        (ITERTOOLZ, "def nth(", definition),
        (curried, "    second,", "    third,\n"),
        (tests, "def test_nth(", test),
        ("README.rst", "LICENSE\n-", f"{ours}\n"),
    )
    check = "python -m pytest -q -k 'third or curried' && git commit -qam 'Add third' && git rebase upstream; git diff"
    if fewest_calls:
        seds = (f'sed -zi "s/{old}/{new}&/" {path}'.replace("\n", r"\n") for path, old, new in insertions)
        session.shell.run("; ".join([*seds, check]))
    else:
        session.files.edit_all([(path, old, new + old) for path, old, new in insertions])
        session.shell.run(check)
    session.require_shown(" passed", "CONFLICT", theirs)
    markers = "/^<<<<<<<\\|^=======$\\|^>>>>>>>/d"
    session.shell.run(f"sed -i '{markers}' README.rst; git add -u; GIT_EDITOR=true git rebase --continue")

    changed = git(workspace, "diff", "--name-only", "upstream", "work").split()
    require(set(changed) == {path for path, _, _ in insertions}, changed)
    require(git(workspace, "rev-parse", "work~") == git(workspace, "rev-parse", "upstream"), "it was not rebased")
    require(f"\n{theirs}\n{ours}\nLICENSE" in git(workspace, "show", "work:README.rst"), "a side was lost")


def debug_at_prompt(session, fewest_calls):
    """Find a fault at pdb's prompt, fix it and run its test"""
    file, wrong, right = session.workspace / ITERTOOLZ, "d[item] = 1", "d[item] += 1"
    original = file.read_text()
    _replace(file, right, wrong)
    line = original[: original.index(right)].count("\n") + 1
    session.shell.open_prompt("python -c \"import pdb,toolz;pdb.runcall(toolz.frequencies,'aab')\"")
    session.require_shown("(Pdb)", "defaultdict(int)")
    session.shell.type(["n", "n"])
    session.require_shown(f"({line})", wrong)
    session.shell.type(["n", "n", "n", "p dict(d)"], then_quit=True)
    session.require_shown("{'a': 1}")
    test = "python -m pytest -q -k test_frequencies"
    if fewest_calls:
        session.shell.run(f"sed -i '{line}s/=/+=/' {ITERTOOLZ} && {test}")
    else:
        session.files.edit(ITERTOOLZ, wrong, right)
        session.shell.run(test)
    session.require_shown("1 passed")
    require(file.read_text() == original, "the fault was not fixed")


def run_dev_server(session, fewest_calls):
    """Run a dev server, request a page, fix it, request it again and stop"""
    wrong, right = "<h1>Tolz</h1>", "<h1>Toolz</h1>"
    (session.workspace / "index.html").write_text(f"<!doctype html>\n{wrong}\n")
    serve, request = "python -m http.server -b 127.0.0.1 8123", "curl -s localhost:8123"
    if fewest_calls:
        # Starting it twice saves the call that stops it.
        once = f"{serve} >/dev/null 2>&1 & sleep 2; {request}; kill $!"
        session.shell.run(once)
        session.require_shown(wrong)
        answer = session.shell.run(f"sed -i s/Tolz/Toolz/ index.html; {once}")
    else:
        session.shell.start_server(serve)
        session.shell.run(request)
        session.require_shown(wrong)
        session.files.edit("index.html", wrong, right)
        answer = session.shell.run(request)
        session.shell.stop_server()
    require(right in answer, answer)


def _replace(file, old, new):
    require((text := file.read_text()).count(old) == 1, f"{old} is not in {file} once")
    file.write_text(text.replace(old, new))


TASKS = (largest_file, run_tests, change_function, add_and_rebase, debug_at_prompt, run_dev_server)
