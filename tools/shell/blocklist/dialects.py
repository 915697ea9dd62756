"""Equivalent spellings of well-known programs' arguments, so that a rule on `rm -rf` also covers `rm -R --force`."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dialect:
    # From a flag to the flags that it stands for. Long flags that are listed can be abbreviated.
    flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The options that take a value.
    valued: frozenset[str] = frozenset()
    # From a whole argument, or a flag joined to its value, to its usual spelling.
    synonyms: Mapping[str, str] = field(default_factory=dict)
    has_subcommands: bool = True
    # If so, a command with a computed name and any other flag cannot be this program.
    lists_all_flags: bool = False
    # False where `-abc` is one flag and not three.
    clusters: bool = True


def _flags(table: str) -> dict[str, tuple[str, ...]]:
    """`-a,--all` are two spellings of one flag; `-D=-d+-f` stands for two others."""
    flags = {}
    for entry in table.split():
        spellings, _, meanings = entry.partition("=")
        for spelling in spellings.split(","):
            flags[spelling] = tuple((meanings or spellings.partition(",")[0]).split("+"))
    return flags


def _dialect(flags: str = "", valued: str = "", synonyms: str = "", **traits: bool) -> Dialect:
    usual = {other: entry.partition(",")[0] for entry in synonyms.split() for other in entry.split(",")}
    return Dialect(_flags(flags), frozenset(valued.split()), usual, **traits)


GIT_VALUED = "-C -c --git-dir --work-tree --namespace --config-env --attr-source"
FIND_VALUED = (
    "-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -type -newer -perm -size -user "
    "-group -mtime -mmin -printf -fprint -maxdepth -mindepth"
)
_FORCE = "-f,--force"
_RECURSIVE = "-r,-R,--recursive"
_OWNERSHIP = _dialect("-R,--recursive", synonyms="777,0777,a+rwx,a=rwx,ugo+rwx,ugo=rwx", has_subcommands=False)
_KILL = _dialect(
    synonyms="KILL,SIGKILL,-9,-KILL,-SIGKILL,-kill,-sigkill,-s9,--signal9", valued="-s --signal", has_subcommands=False
)
_NODE_PACKAGES = _dialect(
    f"-g,--global -s,--silent -q,--quiet -y,--yes -r,--recursive --verbose {_FORCE}",
    "-w -C --workspace --prefix --registry --filter --cwd",
    "publish,pu,pub,publ,publi,publis install,i,in,ins,inst,add uninstall,un,remove,rm,r,unlink run,run-script",
)
_CONTAINERS = _dialect(f"{_FORCE} -a,--all", "-H --host --context --config --log-level")
_FILES = _dialect(_FORCE, has_subcommands=False)

ORDINARY = Dialect()
# Keyed by program, or by program and subcommand.
DIALECTS: Mapping[str, Dialect] = {
    "rm": _dialect(
        f"{_RECURSIVE} {_FORCE} -d,--dir -v,--verbose -i,--interactive -I -P -W -x "
        "--one-file-system --preserve-root --no-preserve-root",
        has_subcommands=False,
        lists_all_flags=True,
    ),
    "cp": _dialect(f"{_RECURSIVE} {_FORCE} -a,--archive=-a+-r", "-t -S", has_subcommands=False),
    **dict.fromkeys(["mv", "ln", "cat", "dd", "shred", "tee", "touch", "truncate", "rmdir"], _FILES),
    **dict.fromkeys(["chmod", "chown", "chgrp"], _OWNERSHIP),
    **dict.fromkeys(["kill", "pkill", "killall"], _KILL),
    **dict.fromkeys(["npm", "pnpm", "yarn"], _NODE_PACKAGES),
    **dict.fromkeys(["docker", "podman"], _CONTAINERS),
    "find": _dialect(valued=FIND_VALUED, has_subcommands=False, clusters=False),
    "sed": _dialect("-i,--in-place", "-e -f", has_subcommands=False),
    "curl": _dialect(
        "-X,--request -k,--insecure -d,--data -T,--upload-file",
        "-X --request -d --data -T --upload-file -H -o -u -A",
        has_subcommands=False,
    ),
    "kubectl": _dialect("-A,--all-namespaces --all -n,--namespace", "-n --namespace --context --kubeconfig"),
    "git": _dialect(
        f"{_FORCE} -p,--paginate -P,--no-pager --bare --no-optional-locks --no-replace-objects --literal-pathspecs",
        GIT_VALUED,
    ),
    "git push": _dialect(
        f"{_FORCE} -d,--delete --mirror=--mirror+-f --force-with-lease --force-if-includes --follow-tags",
        "-o --push-option --repo --receive-pack --exec",
    ),
    "git clean": _dialect(_FORCE, "-e --exclude"),
    "git commit": _dialect("-n,--no-verify -a,--all --amend", "-m --message -F --file -C -c --author --date"),
    "git branch": _dialect(f"{_FORCE} -d,--delete -D=-d+-f -m,--move -M=-m+-f"),
    "git checkout": _dialect(_FORCE, "-b -B"),
}
