"""The variables that send programs to the proxy."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from tools.shell.runner.paths import read_small

if sys.platform == "win32":
    raise ImportError("not for Windows")

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_DIRECT = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
# Node's own `fetch` and `http` use a proxy only when asked to. These versions then print a warning at every start.
_NOISY_NODES = (22, 23)


def with_proxy(variables: Mapping[str, str], port: int) -> dict[str, str]:
    if not port:
        return dict(variables)
    url = f"http://127.0.0.1:{port}"
    # curl reads only the lower case of http_proxy, and some programs only the upper.
    lower = dict.fromkeys(_PROXY_VARIABLES, url) | {"no_proxy": _DIRECT}
    added = lower | {name.upper(): value for name, value in lower.items()}
    # Yarn 2 and later ignore the usual names.
    added |= {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
    # So does Java. JAVA_TOOL_OPTIONS would reach every JVM, but makes each print a line that breaks scripts.
    java = " ".join(f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}" for scheme in ("http", "https"))
    # Maven 3.9 and Maven 4 each have a switch, without which they ignore those properties.
    maven = "-Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true"
    for name, options in {"MAVEN_OPTS": f"{java} {maven}", "GRADLE_OPTS": java}.items():
        added[name] = f"{variables.get(name, '')} {options}".lstrip()
    if _node_version(variables.get("PATH", "")) not in _NOISY_NODES:
        added["NODE_USE_ENV_PROXY"] = "1"
    return {**variables, **added}


def _node_version(search_path: str) -> int:
    """The major version, or 0. It is read from Node's header, since a command may have put the program there."""
    if not (node := shutil.which("node", path=search_path)):
        return 0
    header = Path(os.path.realpath(node)).parent.parent / "include/node/node_version.h"
    try:
        found = re.search(r"#define NODE_MAJOR_VERSION ([0-9]{1,4})", read_small(os.path.realpath(header)))
    except OSError:
        return 0
    return int(found[1]) if found else 0
