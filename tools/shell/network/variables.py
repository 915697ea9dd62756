"""The variables that send programs to the proxy."""

from collections.abc import Mapping

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
_DIRECT = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"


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
    return {**variables, **added}
