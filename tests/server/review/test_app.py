"""Only the user can use the review page."""

import json
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.http_support import RawClient, eventually
from tests.in_process import invoke
from tests.server.review.conftest import review_server
from tools.base.grant_store import Grant, GrantStore
from tools.base.state import state_folder


def test_each_check_refuses_by_itself(ws, url):
    base, secret = url.split("#")
    with RawClient(base, None, secret) as client:
        for headers, status in [
            ({"Authorization": None}, 401),
            ({"Authorization": f"Bearer {secret[:-1]}é"}, 401),
            ({"Host": f"rebound.test:{urlsplit(url).port}"}, 421),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
            ({"Host": "localhost:9000", "Origin": f"http://localhost:{urlsplit(url).port}"}, 403),
            ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
            ({}, 200),
        ]:
            assert client.fetch("POST", "/api/overview", "{}", headers).status == status
        for path, body, status in [("overview", "[", 400), ("undo", '{"id": "no"}', 409), ("__init__", "{}", 404)]:
            assert client.fetch("POST", f"/api/{path}", body).status == status
        assert client.fetch("GET", "/../desk.py").status == 404
    assert not [
        path
        for path in state_folder(ws.resolve()).rglob("*")
        if path.is_file() and secret.encode() in path.read_bytes()
    ]
    assert "Cannot listen" in invoke("review", ws, "--no-open", "--port", urlsplit(url).port).stderr


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("curl"), reason="needs Linux and curl")
def test_a_command_with_the_network_can_neither_use_it_nor_find_the_secret(ws, tmp_path):
    (browser := tmp_path / "browser").write_text(
        f'#!/bin/sh\necho "$1" > {tmp_path}/tmp && mv {tmp_path}/tmp {tmp_path}/opened\n'
    )
    browser.chmod(0o700)
    store = GrantStore(ws.resolve())
    store.grant(Grant("ports", ""))
    with review_server(ws, env={"BROWSER": str(browser)}) as url:
        base, secret = url.split("#")
        eventually((tmp_path / "opened").exists)
        opened = Path(urlsplit((tmp_path / "opened").read_text().strip()).path)
        assert secret not in str(opened)
        assert url in opened.read_text()
        revoke = json.dumps({"id": store.grants()[0].name})
        curl = "curl -s --noproxy '*'"
        command = f"cat {opened}; {curl} {base} {base}api/overview; {curl} -d '{revoke}' {base}api/revoke"
        shown = invoke("call", ws, "run_command", f"command={command}", "--allow-network").stdout
    assert shown.count("Open the address that") == 2
    assert secret not in shown
    assert store.grants()
    assert not opened.exists()
