"""Turns a policy into the plan of one sandbox, and says what that plan enforces."""

import os
import shutil
import sys
from pathlib import Path

from tools.base.errors import RefusedError
from tools.base.private_folders import make_private
from tools.shell.access import caches, environment, pnpm
from tools.shell.access.places import config_home, resolve_access
from tools.shell.access.scratch import Scratch
from tools.shell.modes import none
from tools.shell.modes.mode import Mode
from tools.shell.network.variables import with_proxy
from tools.shell.policy import Access, Policy
from tools.shell.runner.confinement import landlock, seccomp
from tools.shell.runner.paths import within_any
from tools.shell.runner.processes import memory
from tools.shell.runner.wire import Plan

if sys.platform == "win32":
    raise ImportError("not for Windows")


def build_plan(policy: Policy, mode: Mode, scratch: Scratch) -> tuple[Plan, Access]:
    make_private(policy.output_folder)
    make_private(scratch.cache)
    make_private(scratch.homes)
    variables = environment.inherited(policy.safety)
    access = resolve_access(
        policy, variables, (scratch.cache, scratch.config, scratch.temp), has_mounts=mode.has_namespaces
    )
    search_path = variables["PATH"].split(os.pathsep)
    if not mode.confines:
        variables["TMPDIR"] = scratch.short_temp()
    else:
        has_own_tmp = mode.has_namespaces and not within_any("/tmp", access.writable)
        temp = "/tmp" if has_own_tmp else scratch.short_temp()
        search_path = [entry for entry in search_path if access.level(os.path.realpath(entry))]
        variables |= environment.redirected(temp, scratch.cache, scratch.config, access.stand_ins.values())
        # Without a root of its own, npm would see the user's settings and complain that it cannot read them.
        if not access.level(os.path.realpath(Path.home() / ".npmrc")):
            variables["npm_config_userconfig"] = str(scratch.config / "npmrc")
        variables |= environment.for_git(policy.safety, temp)
        scratch.link_settings(config_home(), access.readable + access.writable, f"{variables['PNPM_HOME']}/store")
        variables["PATH"] = os.pathsep.join(search_path)
    # Programs that a command could replace are neither trusted nor worth covering.
    fixed = [folder for folder in map(os.path.realpath, search_path) if access.level(folder) != "write"]
    if not (bash := shutil.which("bash", path=os.pathsep.join(fixed))):
        raise RefusedError("Commands are refused: bash is not installed. Install it, or put it on the server's PATH.")
    bash = os.path.realpath(bash)
    has_own_store = mode.confines and variables["PNPM_HOME"] != caches.PNPM.path
    if has_own_store and (real_pnpm := shutil.which("pnpm", path=variables["PATH"])):
        text = pnpm.script(bash, real_pnpm, caches.PNPM.path, variables["PNPM_HOME"])
        variables["PATH"] = os.pathsep.join([scratch.add_program("pnpm", text), variables["PATH"]])
    variables = {"SHELL": bash} | mode.environment(policy, variables) | environment.passed(policy.safety)
    limit = policy.safety.memory_limit_mb
    stand_ins, overlays = _prepare_homes(access, scratch) if mode.confines else ({}, {})
    plan = Plan(
        has_namespaces=mode.has_namespaces,
        uses_landlock=mode.uses_landlock,
        control_fd=-1,
        network_fd=-1,
        roots=[str(root) for root in policy.roots],
        cwd=str(policy.roots[0]),
        bash=bash,
        environment=with_proxy(variables, policy.proxy_port),
        network=policy.safety.allow_network,
        landlock_abi=landlock_abi(),
        has_broker=mode.needs_broker and not seccomp.is_listener_taken(),
        readable=access.readable,
        writable=access.writable,
        socket_folders=access.socket_folders,
        hidden=access.hidden,
        secrets=access.secrets,
        links=access.links,
        stand_ins=stand_ins,
        overlays=overlays,
        banned_programs=[path for path in _programs(policy.banned_programs, fixed) if path != bash],
        memory_limit_mb=memory.default_limit_mb() if limit is None else limit,
        temp=str(scratch.temp),
        new_root=str(scratch.new_root),
    )
    return plan, access


def _prepare_homes(access: Access, scratch: Scratch) -> tuple[dict[str, str], dict[str, str]]:
    """The plan's `stand_ins` and `overlays`."""
    real_paths = {usual: real for real, usual in access.stand_ins.items()}
    stand_ins, overlays = {}, {}
    for home in caches.HOMES:
        folder = scratch.cache / home.own
        if real := real_paths.get(home.path):
            folder = make_private(scratch.homes / home.default.replace("/", "-").lstrip("."))
            stand_ins[real] = str(folder)
            for cache in (real + path.removeprefix(home.path) for path in caches.existing(home)):
                if access.level(cache) == "write" and cache not in (*access.readable, *access.writable):
                    overlays[cache] = caches.overlay(cache, scratch.layers)
        caches.copy_settings(home, folder)
    return stand_ins, overlays


def landlock_abi() -> int:
    return landlock.abi() if sys.platform == "linux" else 0


def _programs(names: tuple[str, ...], folders: list[str]) -> list[str]:
    """As in the blocklist, `mkfs` covers `mkfs.ext4`."""
    families = tuple(f"{name}." for name in names)
    return [
        os.path.join(folder, name)
        for folder in dict.fromkeys(folders if names else ())
        if os.access(folder, os.R_OK)
        for name in os.listdir(folder)
        if f"{name}.".startswith(families) and os.path.isfile(os.path.join(folder, name))
    ]


def summarise(policy: Policy, mode: Mode) -> str:
    if not mode.confines:
        return none.SUMMARY
    parts = [
        "commands cannot write to the workspace" if policy.safety.read_only else "commands write only to the workspace",
        "network allowed" if policy.safety.allow_network else "network only to granted hosts",
    ]
    if policy.safety.write_paths:
        parts[0] += " (write_paths aside)"
    if not mode.protects_files:
        parts.append("deny_paths do NOT bind commands; hooks and client configs are protected")
    else:
        parts.append("deny_paths, hooks and client configs are protected")
    if mode.needs_broker and seccomp.is_listener_taken():
        lost = "pseudo-terminals" if policy.safety.allow_network else "pseudo-terminals or TCP, even to granted hosts"
        parts.append(f"NO {lost}: {seccomp.LISTENER_IS_TAKEN}")
    return f"{mode.name}: {'; '.join(parts)}"
