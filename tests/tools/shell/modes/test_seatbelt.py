"""The macOS profile that we generate, judged by a model of its rules. Only a Mac can enforce it."""

import os
import subprocess
import sys
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

if sys.platform == "win32":
    pytest.skip("needs POSIX", allow_module_level=True)

from tests.tools.shell.modes.seatbelt_model import Profile
from tools.base.errors import RefusedError
from tools.base.grants import Grants
from tools.base.protection import Protection
from tools.base.safety import Safety
from tools.shell import readers
from tools.shell.modes import seatbelt
from tools.shell.modes.seatbelt.shims import with_shims
from tools.shell.network.hosts import local_ports
from tools.shell.policy import Access, Existing, Policy
from tools.shell.runner.processes.tracking import Groups

ROOT = '/Users/me/my "app" (v1.2)'
PROXY_PORT = 50000
REPOSITORY = Existing(config=(f"{ROOT}/.git",))


def profile_of(root=ROOT, existing=REPOSITORY, **settings):
    safety, roots = Safety(**settings), (Path(root),)
    protection, grants = Protection(safety.deny_paths), Grants(safety, roots)
    policy = Policy(roots, safety, protection, Path("/state/agent"), (), grants, existing=existing)
    policy = replace(policy, proxy_port=PROXY_PORT, local_ports=tuple(local_ports(safety.allow_hosts)))
    access = Access(["/opt", "/state/agent/output"], [root, "/temp"], ["/state", "/opt/other"], [], [], {}, [])
    return Profile(seatbelt.profile(policy, access, [f"{root}/conf/settings.yaml"]))


def test_the_profile_grants_only_what_access_lists():
    profile = profile_of()
    readable = ["/opt/tool", "/state/agent/output/a", f"{ROOT}/a", f"{ROOT}/.env.example", f"{ROOT}/.git/config"]
    closed = ["/Users/me/.ssh/id", "/opt/other/a", "/state/keys", f"{ROOT}-old/a", f"{ROOT}/a/.ENV"]
    assert [path for path in readable + closed if profile.reads(path)] == readable
    names = ["a", ".git/index", ".git/hooks/x", ".git/modules/m/config", ".git", ".mcp.json", "conf/settings.yaml"]
    assert [name for name in names if profile.writes(f"{ROOT}/{name}")] == ["a", ".git/index"]
    assert not profile.removes(f"{ROOT}/conf")
    assert not profile.writes("/state/agent/output/a")
    assert (profile.reads("/state/agent/shims/mktemp"), profile.writes("/state/agent/shims/mktemp")) == (True, False)


def test_a_new_repository_and_a_scaffold_can_be_made_but_no_hook_and_no_clients_config():
    profile = profile_of(existing=Existing())
    folders = [".git", ".git/hooks", "app/.git", ".vscode", ".github", "app/.claude"]
    assert all(profile.creates(f"{ROOT}/{name}", is_folder=True) for name in folders)
    assert not any(profile.creates(f"{ROOT}/{name}", is_folder=True) for name in (".claude", ".cursor", ".idea"))
    made = [
        ".git/config",
        "app/.git/hooks/pre-push.sample",
        "app/.vscode/settings.json",
        "app/module/.git",
        "app/node_modules/a/.mcp.json",
        ".vscode/extensions.json",
        ".env",
    ]
    refused = [".git/hooks/pre-push", "app/.git/hooks/pre-push", ".vscode/tasks.json", ".github/hooks/a", ".mcp.json"]
    refused += [
        "app/.vscode/tasks.json",
        "a/b/.MCP.json",
        "app/.claude/settings.local.json",
        "app/.git/commondir",
        ".git",
    ]
    assert [name for name in made + refused if profile.creates(f"{ROOT}/{name}")] == made
    assert not (profile.reads(f"{ROOT}/.env"))
    assert not (profile.removes(f"{ROOT}/.env"))


def test_no_link_can_stand_for_a_folder_of_config():
    profile = profile_of(existing=Existing())
    names = ["app/link", ".git", "app/.git", "app/.vscode", "app/.git/hooks", "app/.git/modules/m/hooks"]
    assert [name for name in names if profile.allows("file-write-create", f"{ROOT}/{name}", "SYMLINK")] == names[:1]


def test_a_project_in_a_subfolder_gets_no_new_config_but_a_scaffold_inside_it_may():
    profile = profile_of(existing=Existing(config=(f"{ROOT}/app/.git",)))
    names = ["app/.gitignore", "app/new/.claude/hooks/a", "app/.claude/hooks/a", "app/.vscode/settings.json"]
    assert [name for name in names if profile.creates(f"{ROOT}/{name}")] == names[:2]


def test_a_here_document_of_a_shell_outside_cannot_be_swapped():
    profile = profile_of(read_only=True)
    for path in ("/private/var/tmp/sh-thd-1", "/private/tmp/sh-thd-1"):
        assert not any(check(path) for check in (profile.creates, profile.removes, profile.reads))


def test_grants_open_only_what_they_name():
    denied = tuple(f"{ROOT}/{name}" for name in (".env", ".env.local"))
    granted = [f"{ROOT}/.cursor/mcp.json", "/Users/me"]
    profile = profile_of(existing=Existing(denied=denied), use_paths=denied[:1], write_paths=granted)
    assert [profile.reads(path) for path in denied] == [True, False]
    assert not any(profile.writes(path) or profile.removes(path) for path in denied)
    assert profile.creates(f"{ROOT}/.cursor", is_folder=True)
    assert [profile.creates(f"{ROOT}/.cursor/{name}") for name in ("mcp.json", "hooks.json")] == [True, False]


def test_with_too_many_files_to_list_their_names_are_closed_everywhere():
    many = [f"{ROOT}/{number}" for number in range(1000)]
    existing = Existing(denied=tuple(f"{path}/.env" for path in many), config=tuple(f"{path}/.git" for path in many))
    profile = profile_of(existing=existing)
    assert not any(profile.writes(f"{many[-1]}/{name}") for name in (".env", ".git/config"))
    assert (profile.reads("/temp/moved/.env"), profile.reads("/temp/moved/a")) == (False, True)


def test_other_processes_keep_their_environment_and_files_that_are_only_read_stay_as_they_are():
    profile = profile_of()
    for operation in ("process-info-pidinfo", "process-info-pidfdinfo", "signal"):
        assert (profile.allows(operation, "others"), profile.allows(operation, "same-sandbox")) == (False, True)
    assert not profile.allows("sysctl-read", "kern.procargs2.1")
    assert [command for command in ("4", "80", "110") if profile.allows("system-fcntl", command)] == ["4"]
    assert not profile.allows("file-link", f"{ROOT}/.env")


def test_a_document_worker_reads_only_its_own_code_and_no_other_process():
    profile = Profile(readers.seatbelt_profile(["/code"]))
    assert (profile.reads("/code/a"), profile.writes("/code/a"), profile.reads(f"{ROOT}/a")) == (True, False, False)
    assert [profile.allows("process-info-pidinfo", target) for target in ("self", "others")] == [True, False]
    assert not profile.allows("system-fcntl", "80")


def test_process_pools_file_watchers_and_uv_get_what_they_ask_for_and_the_key_chain_stays_closed():
    profile = profile_of(allow_network=True)
    assert profile_of().allows("sysctl-read", "kern.sysv.semmns")
    for service in ("FSEvents", "SystemConfiguration.configd"):
        assert profile_of().allows("mach-lookup", f"com.apple.{service}")
    for service in ("SecurityServer", "securityd.xpc", "coreservices.launchservicesd", "cfprefsd.agent"):
        assert not profile.allows("mach-lookup", f"com.apple.{service}")


TOKENS = ["a", "B", ".", "+", "-", "*", "?", "é", "[ab]", "[!a]", "[_-]", "[a-]", "[]^]", "[[:digit:]]", "[+-9]", "[é]"]
GLOBS = st.lists(st.sampled_from(TOKENS), min_size=1, max_size=3).map("".join).filter(lambda glob: glob != "..")
RULES = st.builds(
    "{}{}{}{}".format,
    st.sampled_from(["", "", "!"]),
    st.sampled_from(["", "", "/", "a/", "a/**/"]),
    GLOBS,
    st.sampled_from(["", "", "/", "/**"]),
)


def paths_of(letters):
    names = st.text(letters, min_size=1, max_size=3).filter(lambda name: name not in (".", ".."))
    return st.lists(st.lists(names, min_size=1, max_size=3).map("/".join), min_size=10, max_size=30)


@given(st.lists(RULES, min_size=1, max_size=3), paths_of("aAb.+-_1]^"))
def test_the_profile_denies_all_that_the_file_tools_deny_and_with_no_exception_nothing_else(rules, names):
    profile, protection = profile_of(deny_paths=rules), Protection(rules)
    has_exception = any(rule.startswith("!") for rule in rules)
    for name in names:
        if protection.denying_rule(name):
            assert not profile.reads(f"{ROOT}/{name}")
        elif not has_exception:
            assert profile.reads(f"{ROOT}/{name}")


@given(st.lists(RULES, min_size=1, max_size=3), paths_of("aéÉ字.-"), st.sampled_from(["NFC", "NFD"]))
def test_no_denied_name_outside_ascii_is_readable_in_either_unicode_form(rules, names, form):
    profile, protection = profile_of(deny_paths=rules), Protection(rules)
    for name in filter(protection.denying_rule, names):
        assert not profile.reads(f"{ROOT}/{unicodedata.normalize(form, name)}")


@pytest.mark.parametrize(
    ("rules", "denied", "readable"),
    [
        (["secret[_-]key"], ["secret-key", "a/SECRET_KEY"], ["secret.key"]),
        (["[a-]", "[[:digit:]]x"], ["-", "A", "7x"], ["b", "dx"]),
        (["*.key", "!pub*.key"], ["a.key", "a.key/b", "public.key/a.key/b"], ["public.key"]),
        (["keys/*", "!keys/public", "!*.pub"], ["keys/a", "keys/a/b.pub/c"], ["keys/public/a", "keys/a.pub/b"]),
        (["keys", "!keys/"], ["a/keys"], ["keys/a"]),
    ],
)
def test_classes_and_exceptions(rules, denied, readable):
    profile = profile_of(deny_paths=rules)
    assert [name for name in denied + readable if profile.reads(f"{ROOT}/{name}")] == readable


def test_no_string_grows_with_the_number_of_rules_and_one_that_is_too_long_is_named():
    root = "/Users/me/" + "folder.d/" * 60 + "app"
    profile = profile_of(root, deny_paths=[f"secret-{number}-[a-z]*.pem" for number in range(100)])
    assert not profile.reads(f"{root}/secret-99-x.pem")
    with pytest.raises(RefusedError, match="Shorten that path"):
        profile_of(deny_paths=["x" * 300])


def test_the_network_is_granted_only_when_allowed():
    for allowed in (False, True):
        profile = profile_of(allow_network=allowed)
        assert profile.allows("network-outbound", "localhost:5432") == allowed
        assert profile.allows("network-outbound", "/private/var/run/mDNSResponder") == allowed
        assert profile.allows("network-bind", "localhost:8000") == allowed
        assert profile.allows("mach-lookup", "com.apple.trustd.agent") == allowed


def test_a_closed_network_leaves_the_proxy_and_granted_local_ports():
    profile = profile_of(allow_hosts=["example.test:8443", "localhost:5432"], open_ports=True)
    addresses = [f"localhost:{PROXY_PORT}", "localhost:5432", "localhost:8443", "example.test:8443"]
    assert [address for address in addresses if profile.allows("network-outbound", address)] == addresses[:2]
    assert profile_of().allows("network-outbound", addresses[0])
    assert not profile.allows("network-outbound", "/private/var/run/mDNSResponder")
    assert profile.allows("network-bind", "localhost:8000")
    assert profile.allows("mach-lookup", "com.apple.trustd.agent")


@pytest.mark.parametrize(
    ("words", "made"),
    [
        ("", "temp/tmp."),
        ("-d", "temp/tmp."),
        ("--directory -q", "temp/tmp."),
        ("-dt 'my app'", "temp/my app."),
        ("here.XXXXXX", "here."),
        ("-d -- here.XXXXXX", "here."),
        ("-p other", "other/tmp."),
    ],
)
def test_the_mktemp_shim_names_the_agents_temp_folder_unless_told_another(tmp_path, words, made):
    for name in ("temp", "other"):
        (tmp_path / name).mkdir()
    variables = with_shims({"PATH": "/usr/bin:/bin", "TMPDIR": f"{tmp_path}/temp"}, tmp_path / "shims")
    # The shell keeps the variable to itself, as if mktemp paid it no heed.
    script = f'TMPDIR={variables.pop("TMPDIR")}; . "$(command -v mktemp)"'
    command = ["/bin/sh", "-c", f"set -- {words}; {script}"]
    name = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=True).stdout
    path = tmp_path / name.removesuffix("\n")
    assert str(path).startswith(f"{tmp_path}/{made}")
    assert path.is_dir() if "-d" in words else path.is_file()


def test_each_shim_stands_just_before_its_program_and_xcrun_caches_in_the_temp_folder(tmp_path):
    (tmp_path / "git").touch(0o700)
    variables = with_shims({"PATH": f"/gnu/bin:{tmp_path}/:/usr/bin:/bin", "TMPDIR": "/t"}, tmp_path)
    assert variables["PATH"] == f"/gnu/bin:{tmp_path}/for-git:{tmp_path}/:{tmp_path}/for-mktemp:/usr/bin:/bin"
    assert variables["xcrun_db"] == "/t/xcrun_db"


@pytest.mark.parametrize(("folder", "is_finished"), [(".claude", True), ("docs", False)])
def test_a_clone_that_lacks_only_protected_files_is_finished(tmp_path, folder, is_finished):
    variables = with_shims({"PATH": os.environ["PATH"], "TMPDIR": str(tmp_path)}, tmp_path / "shims")

    def run(script):
        return subprocess.run(["sh", "-c", script], cwd=tmp_path, env=variables, capture_output=True, text=True)

    # No disk takes a name this long, which git meets just as it does a refusal.
    refused = f"{folder}/settings{'x' * 300}.json"
    made = run(
        "git init -q a && cd a && echo 1 > z && git add z && "
        f"git update-index --add --cacheinfo 100644,$(git hash-object z),{refused} && "
        "git -c user.name=a -c user.email=a@example.test commit -qm 'a clone of nothing'"
    )
    assert made.returncode == 0, made.stderr
    cloned = run("git -C . clone -q a 'my clone'")
    assert cloned.returncode == (0 if is_finished else 128)
    assert cloned.stderr.endswith(f"\n{refused}\n") == is_finished
    assert run("git -C 'my clone' diff --cached --name-only && cat 'my clone/z'").stdout == "1\n"
    assert run("git clone -q nowhere b").returncode == 128
    assert not list(tmp_path.glob("clone.*"))


def test_a_command_is_found_by_its_process_group_where_there_is_no_proc():
    with subprocess.Popen(["sleep", "60"], process_group=0) as process:
        assert Groups().members({7: process.pid}) == {7: [-process.pid]}
        os.kill(-process.pid, 9)
    assert Groups().members({7: process.pid}) == {}
