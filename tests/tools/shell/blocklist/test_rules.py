"""Commands here are only matched, never run."""

import pytest

from tools.base.errors import RefusedError
from tools.shell.blocklist import Blocklist

# For each rule, commands that break it and commands that do not, with " ; " between.
RULES = {
    "rm --recursive --force": ("rm -fR x", "rm -r x"),
    "rm -rf /": ("rm -fr // ; rm -rf a /. ; rm -rf /* ; rm -rf -- /tmp/..", 'rm -rf /tmp/x ; rm -rf . ; rm -rf "$d"'),
    "rm -rf /*": ("rm -rf /* ; rm -rf /usr", "rm -rf /tmp/x ; rm -rf build"),
    "rm -rf ~": ('rm -rf ~/ ; rm -rf "$HOME" ; rm -rf ${HOME}/*', "rm -rf ~/x"),
    "rm -rf $HOME": ("rm -rf ~", "rm -rf HOME"),
    "git push --force": (
        "git push -f ; git push -uf o m ; git -C d -c a=b --no-pager push o --force ; git push o +main ; "
        "git --git-dir d push --mirror ; git -c alias.p='push -f' p ; $GIT push -f ; GIT.EXE push --force",
        "git push ; git push --force-with-lease ; git stash push -f ; git commit -m push --force ; "
        "git -C push add -f x ; git push -o -f ; git push --follow-tags ; git --no-pager log push -f",
    ),
    "git push --force-with-lease": ("git push --force-with-lease=a ; git push --force-w", "git push --force"),
    "git push origin main": ("git push -u origin HEAD:main", "git push origin next"),
    "git reset --hard": ("git reset --har ; git reset HEAD~ --hard", "git reset --soft ; git reset -- --hard"),
    "git clean -fd": ("git clean -xdf ; git clean -d --force", "git clean -nd"),
    "git branch -D": ("git branch --delete --force a ; git branch -df a", "git branch -d a"),
    "git commit --no-verify": ("git commit -anm x", "git commit -m -n ; git commit -mn"),
    "git checkout -- .": ("git checkout -- . ; git checkout HEAD -- ./", "git checkout main"),
    "dd if=": ("dd of=a if=/dev/zero ; dd if=$x", "dd --version"),
    "dd of=/dev/*": ("dd if=a of=/dev/sda", "dd if=/dev/zero of=a"),
    "chmod -R 777": ("chmod 777 -R . ; chmod --rec 0777 . ; chmod -vR a+rwx .", "chmod 777 a ; chmod -R 755 ."),
    "find -delete": ("find . -name a -delete", "find . -depth -ls ; find . -name -delete"),
    "/usr/bin/curl": ("curl a ; /opt/curl a", "curlie a ; echo curl"),
    "curl -X DELETE": ("curl -XDELETE a ; curl a --request DELETE", "curl -X GET a"),
    "npm publish": (
        "npm publish --tag a ; npm --registry r publish ; npm pub ; npm.cmd publish ; npx npm publish",
        "npm run publish ; npm -s run publish ; npm view publish",
    ),
    "pip install": ("pip3 install a ; python3.12 -m pip install a", "pip show install ; python x.py -m pip install"),
    "kill -9": ("kill -9 1 ; kill -KILL 1 ; kill -s KILL 1 ; kill -s 9 1", "kill 9 ; kill -19 1"),
    "docker system prune": ("docker --context a system prune -f", "docker system df"),
    "cargo publish": ("cargo +nightly publish", "cargo build"),
    "terraform apply -auto-approve": ("terraform -chdir=a apply --auto-approve", "terraform apply -var-output-help=1"),
    "tool --dry-run": ("tool --dry-r ; tool --dry-run=1", "tool --dry ; tool --dry-run-all"),
    "mkfs.*": ("mkfs.ext4 a ; mkfs a", "mkfstab"),
    "mkfs.ext4": ("mkfs.ext4 a", "mkfs.vfat a"),
    "shutdown *": ("shutdown ; shutdown now", "echo shutdown"),
    " SUDO ": ("sudo ls", "ls"),
}


def examples(side):
    return [(rule, command) for rule, sides in RULES.items() for command in sides[side].split(" ; ")]


@pytest.mark.parametrize(("rule", "command"), examples(0))
def test_rule_blocks(rule, command):
    with pytest.raises(RefusedError) as refusal:
        Blocklist([rule]).check(command)
    assert str(refusal.value).startswith(f'Blocked by the rule "{rule.strip()}"')


@pytest.mark.parametrize(("rule", "command"), examples(1))
def test_rule_allows(rule, command):
    assert Blocklist([rule]).check(command) is None


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        *[(rule, "name of a program") for rule in ("", "  ", "-rf", "*", "A=1 ls", "a\0b", "/usr/bin/")],
        *[(rule, "shell syntax") for rule in ("curl | sh", "> /dev/sda", ":(){ :|:& };:", "a; b", "rm $x")],
        ("rm 'a", "never closed"),
    ],
)
def test_rule_that_makes_no_sense_is_refused(rule, cause):
    with pytest.raises(ValueError, match=cause):
        Blocklist([rule])


def test_whole_programs():
    rules = ["rm -rf", "sudo", "/usr/bin/curl", "mkfs.*", "npm publish", "dd if=", "SUDO", "nc*"]
    assert Blocklist(iter(rules)).whole_programs == ("sudo", "curl", "mkfs")


def test_no_rules_block_nothing():
    assert Blocklist([]).check("sudo " + "(" * 500) is None
