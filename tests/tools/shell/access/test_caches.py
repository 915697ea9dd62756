"""Toolchains find what the user already has, change none of it, and see no token beside it."""

import hashlib
import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import zipfile

import pytest

from tests.benchmarks.sandbox import Files, make_package, serving
from tests.official_clients import PNPM, pnpm_package
from tests.tools.shell.helpers import LINUX_ONLY, lay, needs, output_of, repository
from tools.shell.access.caches import HOMES

pytestmark = [pytest.mark.anyio, LINUX_ONLY]


@pytest.fixture(autouse=True)
def usual_places(monkeypatch):
    for home in HOMES:
        monkeypatch.delenv(home.variable, raising=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.ordinary_user
async def test_caches_are_read_at_their_usual_paths_and_tokens_are_not(shell, mode, home):
    cached = (".cache/pip/a", ".npm/_cacache/a", ".m2/repository/a", ".cargo/registry/a", "go/pkg/mod/a")
    for name in cached:
        lay(home / name, "cached\n")
    for name in (".cache/huggingface/token", ".npmrc", ".cargo/credentials.toml", ".gradle/gradle.properties"):
        lay(home / name)
    lay(home / ".cargo/config.toml", '[net]\nretry = 7\n[registry]\ntoken = "canary"\n')
    lay(home / ".m2/settings.xml", "<settings><servers><password>canary</password></servers><mirrors/></settings>")
    before = contents(home)
    assert await output_of(shell, f"cd; cat {' '.join(cached)}") == "cached\n" * len(cached)
    copies = await output_of(shell, "cat $CARGO_HOME/config.toml $MAVEN_USER_HOME/settings.xml")
    assert copies == "[net]\nretry = 7\n[registry]\n\n<settings><mirrors/></settings>"
    assert "canary" not in (await shell.run(f"cat {' '.join(map(str, before))}")).text
    result = await shell.run(f"cd; set -e; for f in {' '.join(cached)}; do echo x >> $f; echo x > $f.new; rm $f; done")
    assert result.failed == (mode == "landlock")
    assert contents(home) == before


@pytest.mark.ordinary_user
async def test_what_the_user_fetches_after_a_failure_is_found(shell, home):
    browser = "$XDG_CACHE_HOME/ms-playwright/chromium-{}/chrome # playwright"
    for version in (1, 2):
        assert (await shell.run(browser.format(version))).failed
        lay(home / f".cache/ms-playwright/chromium-{version}/chrome", "#!/bin/sh\necho started").chmod(0o755)
        assert await output_of(shell, browser.format(version)) == "started\n"


@pytest.mark.ordinary_user
async def test_pre_commit_finds_the_users_environments_and_keeps_its_own_index(shell, home):
    environment = lay(home / ".cache/pre-commit/repo1/hook", "hooked\n").parent
    with sqlite3.connect(home / ".cache/pre-commit/db.db") as index:
        index.execute("create table repos as select ? as path", [str(environment)])
    index.close()
    before = contents(home)
    store = "$XDG_CACHE_HOME/pre-commit"
    found = f"touch {store}/.lock && echo >> {store}/db.db && cat $(grep -ao '/[^ ]*repo1' {store}/db.db)/hook"
    assert await output_of(shell, found) == "hooked\n"
    assert contents(home) == before


async def test_links_that_commands_leave_in_their_caches_lead_the_server_nowhere(open_shell, mode, home, tmp_path):
    lay(home / ".cache/node/corepack/v1/a/1/file")
    lay(home / ".cargo/config.toml", "[net]\n")
    lay(home / ".cargo/registry/cache/a.crate")
    (outside := tmp_path / "outside").mkdir()
    first = open_shell(mode)
    links = "$XDG_CACHE_HOME/node $CARGO_HOME/registry $CARGO_HOME/config.toml"
    await first.run(f"for f in {links}; do mv $f $f.old; ln -sT {outside} $f; done")
    await first.aclose()
    await output_of(open_shell(mode), "true cargo corepack")
    assert not os.listdir(outside)


@needs("cargo", "git")
@pytest.mark.ordinary_user
async def test_cargo_resolves_offline_from_the_users_registry(open_shell, mode, home):
    """The project lies in home, so that Cargo meets the user's own config on its way up."""
    project = lay(home / "project/src/lib.rs", "").parents[1]
    lay(project / "Cargo.toml", '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\ndep = "1"\n')
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as crate:
        for name, text in {"Cargo.toml": b'[package]\nname = "dep"\nversion = "1.0.0"\n', "src/lib.rs": b""}.items():
            entry = tarfile.TarInfo(f"dep-1.0.0/{name}")
            entry.size = len(text)
            crate.addfile(entry, io.BytesIO(text))
    index = home.parent / "index"
    checksum = hashlib.sha256(packed.getvalue()).hexdigest()
    lay(index / "3/d/dep", json.dumps({"name": "dep", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}))
    lay(index / "config.json", json.dumps({"dl": f"{index.as_uri()}/dep.crate?{{version}}"}))
    (index / "dep.crate").write_bytes(packed.getvalue())
    repository(index)
    source = f'[source.crates-io]\nreplace-with = "mine"\n[source.mine]\nregistry = "{index.as_uri()}"\n'
    lay(home / ".cargo/config.toml", source)
    outside = subprocess.run(["cargo", "tree"], cwd=project, capture_output=True, text=True, check=False)
    assert "dep v1.0.0" in outside.stdout, outside
    before = contents(home / ".cargo")
    assert await output_of(open_shell(mode, roots=(project,)), "cargo tree -q --offline") == outside.stdout
    assert contents(home / ".cargo") == before


@needs("mvn")
@pytest.mark.ordinary_user
async def test_maven_resolves_offline_from_the_users_repository(shell, ws, home):
    names = "<groupId>g</groupId><artifactId>parent</artifactId><version>1</version>"
    model = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    lay(home / ".m2/repository/g/parent/1/parent-1.pom", model.format(names))
    lay(ws / "pom.xml", model.format(f"<parent>{names}<relativePath/></parent><artifactId>app</artifactId>"))
    before = contents(home)
    await output_of(shell, "mvn -q -o validate", timeout=55)
    assert contents(home) == before


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The folder and address of a package index, which commands cannot reach."""
    (folder := tmp_path / "index").mkdir()
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("npm_config_noproxy", "127.0.0.2")
    monkeypatch.setattr(Files, "end_headers", _cacheable)
    with serving(folder) as address:
        yield folder, f"http://{address}"


def _cacheable(handler, end_headers=Files.end_headers):
    handler.send_header("Cache-Control", "max-age=3600")
    end_headers(handler)


def outside(folder, command):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done


@needs("npm")
async def test_npm_installs_from_the_users_cache(shell, ws, home, index):
    folder, url = index
    make_package(folder, "cached", url)
    lay(ws / "package.json", "{}")
    outside(ws, f"npm cache add cached --registry {url} --no-update-notifier")
    before = contents(home)
    await output_of(shell, f"npm install cached --offline --registry {url}", timeout=55)
    assert (ws / "node_modules/cached/lib/0.js").read_text().startswith("exports")
    assert contents(home) == before


def copy_pnpm(folder):
    if not (package := pnpm_package()):
        pytest.skip("needs pnpm: python -m tests.official_clients")
    # These are for building native modules.
    return shutil.copytree(package, folder, ignore=shutil.ignore_patterns("node_modules"))


@needs("node", "corepack")
@pytest.mark.ordinary_user
async def test_corepack_runs_the_users_pnpm(shell, ws, home):
    version = PNPM.partition("@")[2]
    package = copy_pnpm(home / f".cache/node/corepack/v1/pnpm/{version}")
    record = {"locator": {"name": "pnpm", "reference": version}, "bin": {"pnpm": "bin/pnpm.cjs"}, "hash": "sha512.0"}
    lay(package / ".corepack", json.dumps(record))
    lay(ws / "package.json", json.dumps({"packageManager": PNPM}))
    assert await output_of(shell, "COREPACK_ENABLE_NETWORK=0 corepack pnpm --version") == f"{version}\n"


@needs("node")
@pytest.mark.ordinary_user
async def test_pnpm_adds_outside_then_inside_then_outside(open_shell, mode, ws, home, index, monkeypatch):
    folder, url = index
    programs = home / ".local/share/pnpm"
    (programs / "pnpm").symlink_to(copy_pnpm(programs / ".tools/pnpm") / "bin/pnpm.cjs")
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    shell = open_shell(mode)
    for name in ("first", "cached", "last"):
        make_package(folder, name, url)
    lay(ws / "package.json", "{}")
    lay(ws / ".npmrc", f"registry={url}\nupdate-notifier=false\n")
    outside(ws, "pnpm add first && pnpm store add cached")
    before = contents(home)
    await output_of(shell, "pnpm add cached --offline", timeout=55)
    assert contents(home) == before
    outside(ws, "pnpm add last")
    assert all((ws / f"node_modules/{name}/lib/0.js").read_text() for name in ("first", "cached", "last"))


@pytest.mark.parametrize("installer", ["pip", pytest.param("uv", marks=needs("uv"))])
async def test_python_installs_from_the_users_cache(shell, ws, home, index, installer):
    folder, url = index
    with zipfile.ZipFile(folder / "cached-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("cached.py", "text")
        fields = {"METADATA": "Metadata-Version: 2.1\nName: cached\nVersion: 1\n", "WHEEL": "Wheel-Version: 1.0\n"}
        for name, text in (fields | {"RECORD": ""}).items():
            wheel.writestr(f"cached-1.dist-info/{name}", text)
    python = os.path.realpath(sys.executable)
    pip = (
        f"{python} -m pip install --disable-pip-version-check --retries 0 --trusted-host {url.removeprefix('http://')}"
    )
    install = f"uv pip install --python {python}" if installer == "uv" else pip
    if installer == "pip" and subprocess.run([python, "-c", "import pip"], check=False).returncode:
        pytest.skip("this Python has no pip")
    install += f" --no-index {url}/cached-1-py3-none-any.whl --target"
    outside(ws, f"{install} theirs")
    before = contents(home)
    await output_of(shell, f"{install} ours", timeout=55)
    assert (ws / "ours/cached.py").read_text() == "text"
    assert contents(home) == before


@needs("go")
async def test_go_compiles_nothing_that_the_users_build_cache_holds(shell, ws, home):
    lay(ws / "go.mod", "module app\n")
    lay(ws / "app.go", 'package app\n\nimport _ "unicode/utf8"\n')
    outside = {name: value for name, value in os.environ.items() if name not in ("GOCACHE", "XDG_CACHE_HOME")}
    subprocess.run(["go", "build"], cwd=ws, env=outside, check=True)
    before = contents(home / ".cache/go-build")
    lay(ws / "new.go", "package app\n")
    assert await output_of(shell, "go build -v") == "app\n"
    assert contents(home / ".cache/go-build") == before
