"""Which grants a name and its address need. Nothing is connected to."""

import sys

import pytest

from tests.tools.shell.helpers import lay
from tools.base.hosts import Host
from tools.shell.network.hosts import Allowed, canonical, local_ports


@pytest.mark.parametrize(
    ("grants", "answer", "missing"),
    [
        (["*.site.test"], "192.88.99.1", None),
        (["*.site.test"], "10.0.0.1", "a.site.test:443"),
        (["*.site.test"], "fd00::1", "a.site.test:443"),
        (["*.site.test"], "100.64.0.1", "a.site.test:443"),
        (["*.site.test"], "64:ff9b::10.0.0.1", "a.site.test:443"),
        (["*.site.test", "10.0.0.1"], "10.0.0.1", None),
        (["a.site.test"], "10.0.0.1", None),
        (["a.site.test"], "169.254.0.1", "169.254.0.1:443"),
        (["a.site.test"], "fe80::1%lo", "[fe80::1]:443"),
        (["a.site.test"], "::ffff:127.0.0.1", "localhost:443"),
        (["a.site.test"], "0.0.0.0", "localhost:443"),
        (["a.site.test", "localhost:80"], "::1", "localhost:443"),
        (["a.site.test", "127.0.0.1:443"], "::1", None),
        (["a.site.test", "localhost"], "127.0.0.2", "127.0.0.2:443"),
    ],
)
def test_an_address_near_the_user_needs_more_than_the_name(grants, answer, missing):
    found = Allowed(grants).missing(Host("a.site.test", 443), answer)
    assert (found and str(found)) == missing


@pytest.mark.parametrize(
    ("name", "port"), [("site.test", 443), ("asite.test", 443), ("a.site.test", 22), ("10.0.0.1", 80), ("b.test", 80)]
)
def test_a_grant_covers_no_more_than_it_says(name, port):
    assert not Allowed(["*.site.test", "*.0.0.1", "b.test:81"]).covers(Host(name, port))


def test_every_spelling_of_this_machine_is_localhost():
    spellings = ("127.1", "2130706433", "0x7f000001", "0", "::", "::1", "::ffff:7f00:1", "app.localhost")
    assert {canonical(Host(name)).name for name in spellings} == {"localhost"}
    assert local_ports(["localhost:5432", "127.0.0.1:6379", "site.test:81"]) == {5432, 6379}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no sandbox")
@pytest.mark.parametrize(("version", "is_asked"), [(22, False), (24, True)])
def test_node_is_sent_to_the_proxy_where_it_does_not_warn_of_that(tmp_path, version, is_asked):
    from tools.shell.network.variables import with_proxy

    lay(tmp_path / "bin/node").chmod(0o755)
    lay(tmp_path / "include/node/node_version.h", f"#define NODE_MAJOR_VERSION {version}\n")
    variables = with_proxy({"PATH": str(tmp_path / "bin"), "MAVEN_OPTS": "-Xmx1g"}, 3128)
    assert ("NODE_USE_ENV_PROXY" in variables) == is_asked
    assert variables["MAVEN_OPTS"].startswith("-Xmx1g -Dhttp.proxyHost=")
