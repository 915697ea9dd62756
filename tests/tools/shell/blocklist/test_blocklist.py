"""Commands here are only matched, never run."""

import json
from pathlib import Path

import pytest

from tools.base.errors import RefusedError
from tools.shell.blocklist import Blocklist

DEFAULT = Blocklist(["rm -rf", "sudo", "mkfs"])
# Model-labelled.
CASES = json.loads(Path(__file__).with_name("cases.json").read_text())

BLOCKED = {
    "names": [
        *["SUDO ls", "/bin/RM.exe -rf x", "'C:\\tools\\rm.exe' -rf x", "/usr/bin/sud? ls", "/usr/bin/s[u]do ls"],
        *["/sbin/mkfs.* x", "/sbin/mk*.ext4 x", "mkfs.$kind x", "$dir/sudo ls", "su${empty}do ls", "sudo\r\nls"],
        *[
            "\ufeffsudo ls",
            "su\0do ls",
            "sudo\0x",
            "$'su\\0x'do ls",
            "$'\\u0073udo' ls",
            "{s..s}udo ls",
            "/bin/* -rf x",
        ],
        *["ls\n\\sudo ls", "/bin/ba?h -c 'sudo ls'", "ENV sudo ls", "hash -p /bin/rm x; x -rf y", "sudo \ud800"],
    ],
    "options": ["rm -Rf x", "rm --rec --fo x", "rm --r -f x", "rm x -R --force", "rm -rf\r\n", "rm${IFS}-rf${IFS}x"],
    "grammar": [
        *[': "${u:-`: "\\${u:-\\`{true,} sudo\\`}"`}"', 'set - sudo; "$@"', "env =a sudo"],
        *["time { sudo ls; }", "time -f %e sudo ls", "coproc sudo ls", "coproc n { sudo ls; }", "! sudo ls"],
        *["!(sudo ls)", "for i do sudo ls; done", "select x in a; do sudo ls; done", "a[$(sudo ls)]=1"],
        *["cat <<A; sudo ls\nx\nA", "echo `echo \\`sudo ls\\``", "echo ${x#$(sudo ls)}", "echo $[ $(sudo ls) ]"],
        *["echo ${ sudo ls; }", "{fd}>x sudo ls", "[ a ; sudo ls ; ]", "echo $(cat <<E\nx\nE) ; sudo ls"],
        *["cat <<E\nE\\\n\nsudo ls", "ls > $(sudo ls)", "echo )\nsudo ls", "[[ a =~ (#) ]]; s\\udo ls"],
    ],
    "values": [
        *['a=($(prefix) sudo); "${a[@]}"', "$($prefix echo sudo)"],
        *["a=su; b=do; $a$b ls", "x=r; x+=m; $x -rf y", "export x=sudo; $x ls", "export 'x=sudo'; $x", "${x:-sudo} ls"],
        *["x=sudo; true || x=ls; $x", "x=sudo; (x=ls); $x", "x=sudo; x=ls true; $x", "x=sudo; y=x; ${!y} ls"],
        *["x=sudo; declare -n y=x; $y", ": ${x:=sudo}; $x", "x=xsudo; ${x:1} ls", "x=a.sudo; ${x##*.}"],
        *["x=sado; ${x/a/u}", "IFS=,; x=sudo,ls; $x", "a[0]=rm; a[1]=-rf; ${a[@]} x", "a=(ls sudo); ${a[$i]}"],
        *["for f in -v -rf; do rm $f x; done", "while :; do $x; x=sudo; done", "printf -v x %s sudo; $x"],
        *["read a b <<< 'x sudo'; $b", 'mapfile -t a <<< sudo; "${a[@]}"', "$(which sudo) ls", '"$RM" -rf x'],
        *["$(command -v doas || command -v sudo) ls", "f() { rm $1 x; }; f -rf", "f() { $x; }; x=sudo; f"],
        *["f() { x=sudo; return; x=ls; }; f; $x", "alias x='rm -r'\nx -f y", "alias x='sudo ls'", "$PREFIX sudo ls"],
        "for c in " + " ".join(f"c{n}" if n != 150 else "sudo" for n in range(300)) + "; do $c; done",
    ],
    "wrappers": [
        *["git config --global alias.x '!sudo ls'", "ln -s /bin/rm x; ./x -rf y"],
        *["bash -norc -c 'sudo ls'", "bash $options -c 'sudo ls'", "timeout $options 5 sudo ls"],
        *["env - sudo ls", "env $(cat vars) sudo ls", "env -iS'sudo ls'", "env x=sudo sh -c '$x'", "builtin eval sudo"],
        *["timeout $t sudo ls", "flock f -c 'sudo ls'", "flock -w 1 f sudo ls", "su root -c 'rm -rf x'", "npx sudo"],
        *["doas -u a rm -rf x", "watch -n 1 'sudo ls'", "script -qc 'sudo ls' f", "taskset 1 sudo ls", "uv run sudo"],
        *["chroot d sudo ls", "strace -o f sudo ls", "parallel rm -rf ::: a", "parallel ::: 'sudo ls'", "fd -x rm -rf"],
        *["echo -rf x | xargs rm", "echo sudo | xargs -I% sh -c '% ls'", "echo 'sudo ls' | xargs -0 sh -c"],
        *["find . -exec sh -c 'rm -rf \"$1\"' _ {} \\;", "git -c alias.x='!sudo ls' x", "git rebase -x 'sudo ls' a"],
        *["git submodule foreach 'rm -rf x'", "$SHELL -c 'sudo ls'", "busybox sh -c 'sudo ls'", "npm exec -- sudo"],
    ],
    "streams": [
        *["echo 'sudo ls' | sh", "echo -e 'ls\\nsudo ls' | sh", "{ echo ls; echo sudo ls; } | (cd x; bash -)"],
        *["echo c3VkbyBscw== | base64 -d | sh", "echo sudo > >(sh)", "source /dev/stdin <<< sudo", "bash <(echo sudo)"],
        *["for d in a b; do echo rm -rf $d; done | sh", 'eval "$(echo sudo ls)"', 'sh -c "rm -rf $dir"'],
        *[
            "cat > s.sh <<E\n#!/bin/sh\nsudo ls\nE\nchmod +x s.sh; ./s.sh",
            "echo sudo >> s; sh ./s",
            "echo sudo > f; $(<f)",
        ],
    ],
}
ALLOWED = {
    "names": [
        "./sudo.sh",
        "./mkfs.py",
        "visudo -c",
        "rmdir -rf x",
        "for t in tests/*; do $t; done",
        "./*.sh",
        "[ -f x ]",
    ],
    "options": ["rm -- -rf", "rm -r -- -f", 'rm -f "$file"', "rm $flags x", "rm -f --verbose --preserve-root x"],
    "computed": [
        *[
            '"$PYTHON" -m pytest -rf',
            "$CC -fno-rtti a.cc",
            "$SUDO apt-get update",
            '"$EDITOR" sudo',
            "x=sudo; x=ls; $x",
        ],
        *[
            "for c in cp; do $c -rf a b; done",
            "cd a && g=grep && $g -rf sudo .",
            '"$dir/cp" -rf a b',
            "$(which grep) sudo f",
        ],
        *[
            "x='a; sudo ls'; echo $x",
            "x=ls; ${x:-sudo}",
            "a=(ls sudo); ${a[0]}",
            "f() { f; }; f",
            "alias ls='ls -l'; ls",
        ],
    ],
    "mentions": [
        *["ls !(sudo|x)", "case $x in sudo|mkfs) echo;; esac", "[[ $x =~ ^(sudo|rm)$ ]]", "(( sudo = 1 ))", "${sudo}"],
        *[
            "echo '`sudo`'",
            "echo $'it\\'s; sudo'",
            "cat <<E\n\\$(sudo ls) it's \"\nE",
            "echo {sudo,ls}",
            "apt list sudo",
        ],
        *[
            "declare -A m=([sudo]=1)",
            "echo sudo | xargs which",
            "echo sudo | sh run.sh",
            "trap - sudo",
            "time grep sudo f",
        ],
        *["echo 'rm -rf x' > s.sh; bash -n s.sh; cat s.sh", "printf '#!/bin/python\\nsudo = 1' > p; ./p", "echo 'open"],
        *[
            "find . -name -exec -o -name sudo",
            "ssh host sudo ls",
            "gh pr create --body \"$(cat <<'E'\n1) `sudo`\nE\n)\"",
        ],
    ],
    "size": [
        *["for i in {1..1000000}; do touch f$i; done", "mkdir -p {a,b,c}/{1..50}/{x,y}"],
        "a=(); " + "".join(f"[ $x ] && a+=(-{n}); " for n in range(40)) + 'env ls "${a[@]}"',
        "cat > f <<'E'\n" + "sudo (it's {a,b}\n" * 5000 + "E",
    ],
}


def flattened(kinds):
    return [pytest.param(text, id=f"{kind}-{n}") for kind, texts in kinds.items() for n, text in enumerate(texts)]


@pytest.mark.parametrize("command", [c["command"] for c in CASES if c["expect"] == "block"] + flattened(BLOCKED))
def test_blocks(command):
    with pytest.raises(RefusedError, match=r'^Blocked by the rule "(rm -rf|sudo|mkfs)"'):
        DEFAULT.check(command)


@pytest.mark.parametrize("command", [c["command"] for c in CASES if c["expect"] == "allow"] + flattened(ALLOWED))
def test_allows(command):
    assert DEFAULT.check(command) is None


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("rm -fr x", '"rm -rf".*`rm -r` without -f works'),
        ("sudo ls", '"sudo".*ask the user'),
        ("$x -rf y", '"rm -rf".*write its name out'),
        ('echo "mkfs', '"mkfs".*Close its quotes'),
    ],
)
def test_refusal_names_the_rule_and_what_to_try(command, advice):
    with pytest.raises(RefusedError, match=advice):
        DEFAULT.check(command)


@pytest.mark.parametrize("text", ["rm -rf x\n", "sudo ls", "ls\rsudo ls\r", "abc\x03sudo ls\n", "if x; then sudo ls\n"])
def test_typed_command_is_blocked(text):
    with pytest.raises(RefusedError, match=r"^Blocked by the rule"):
        DEFAULT.check_input(text)


@pytest.mark.parametrize(
    "text",
    [
        *["y\n", "don't use sudo\n", "print(sudo)\n", "sudo = 1\n", "mkfs.run('x')\n", '{"run": "sudo ls"}\n'],
        *["* sudo is banned\n", "SELECT * FROM t WHERE a IN ('sudo');\n", pytest.param("(" * 500, id="deep")],
    ],
)
def test_typed_text_for_another_program_is_allowed(text):
    assert DEFAULT.check_input(text) is None
