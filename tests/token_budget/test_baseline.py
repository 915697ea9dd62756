import json

import pytest

from tests.server.gateway.helpers import peer_entry
from tests.support import cli
from tests.token_budget.samples import by_name, entry, tool
from token_budget.client_configs import CLIENTS


def test_the_budget_is_the_most_that_passes(run, measure, save):
    source = save("t.json", [tool()])
    total = measure(source)["total"]
    run(source, "--budget", total)
    assert "1 over the budget" in run(source, "--budget", total - 1, status=1).stderr
    run(source, "--model", "gpt-4o", "--model", "claude-sonnet-4-6", "--budget", total - 1, status=1)


def test_a_baseline_shows_what_grew(run, measure, save):
    source = save("t.json", [tool("same"), tool("grows"), tool("goes")])
    save("base.json", run(source, "--format", "json", "--model", "gpt-4o").stdout)
    assert measure(source, "--baseline", "base.json")["baseline"]["changes"] == []
    save("t.json", [tool("same"), tool("grows", "word " * 60), tool("comes")])
    report = measure(source, "--baseline", "base.json")
    changes = report["baseline"]["changes"]
    assert report["model"] == "gpt-4o"
    assert [change["tool"] for change in changes] == ["grows", "comes", "goes"]
    assert sum(change["growth"] for change in changes) == report["total"] - report["baseline"]["total"]
    for format in ("table", "markdown", "html"):
        text = run(source, "--baseline", "base.json", "--format", format).stdout
        assert "t: comes (new)" in text
        assert "t: goes (removed)" in text
        assert f"+{changes[0]['growth']}" in text


def test_an_unmeasured_server_fails_either_gate(run, measure, save, fake):
    good = save("good.json", [tool()])
    save("c.json", {"mcpServers": {"flaky": entry(fake("plain"))}})
    save("base.json", run(good, "c.json", "--format", "json").stdout)
    save("c.json", {"mcpServers": {"flaky": entry(fake("crash"))}})
    run(good, "c.json")
    assert "flaky could not be measured" in run(good, "c.json", "--budget", 10**6, status=1).stderr
    assert measure(good, "c.json", "--baseline", "base.json", status=1)["baseline"]["changes"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "reports of version 1"),
        ({"models": [{"model": "gpt-4o"}]}, "not a report"),
        ({"models": 3}, "not a report"),
        ({}, "no figures for gpt-4o"),
    ],
)
def test_a_baseline_that_cannot_be_compared(run, save, change, message):
    source = save("t.json", [tool()])
    save("base.json", json.loads(run(source, "--format", "json").stdout) | change)
    assert message in run(source, "--baseline", "base.json", "--model", "gpt-4o", status=2).stderr


def test_slim_spares_the_baseline(run, save):
    source = save("tools.json", [{"name": "a"}])
    baseline = save("baseline.json", report := run(source, "--format", "json").stdout)
    assert "overwrite the baseline" in run(source, "--baseline", baseline, "--slim", baseline, status=2).stderr
    assert baseline.read_text() == report


def test_max_growth_is_the_most_that_passes(run, measure, save):
    source = save("t.json", [tool()])
    save("base.json", run(source, "--format", "json").stdout)
    run(source, "--baseline", "base.json", "--max-growth", 0)
    save("t.json", [tool(), tool("more")])
    growth = measure(source, "--baseline", "base.json")["baseline"]["growth"]
    run(source, "--baseline", "base.json", "--max-growth", growth)
    failed = run(source, "--baseline", "base.json", "--max-growth", growth - 1, status=1)
    assert f"grew by {growth} tokens" in failed.stderr
    assert "needs a --baseline" in run(source, "--max-growth", 5, status=2).stderr


def test_deferral_hides_no_growth(run, save):
    source = save("t.json", [tool()])
    save("base.json", run(source, "--defer", "--format", "json").stdout)
    assert "grew" in run(source, "--baseline", "base.json", "--max-growth", 0, status=1).stderr
    save("t.json", [tool(description="word " * 100)])
    assert "grew" in run(source, "--defer", "--baseline", "base.json", "--max-growth", 50, status=1).stderr


def test_a_baseline_from_the_first_release(measure, save):
    servers = [{"name": "t", "tokens": 9, "error": None, "tools": [{"name": "read_file", "tokens": 9}]}]
    earlier = {"model": "gpt-4o", "estimate": False, "overhead": 13, "total": 22, "servers": servers}
    save("base.json", {"version": 1, "failures": [], "models": [earlier]})
    report = measure(save("t.json", [tool()]), "--baseline", "base.json")
    assert report["baseline"]["growth"] == report["total"] - 22 == report["baseline"]["changes"][0]["growth"]
    assert "another release's rules" in report["notes"][0]


def test_a_baseline_on_a_model_that_is_not_known(run, measure, save):
    source = save("t.json", [tool()])
    save("base.json", run(source, "--format", "json", "--model", "us.anthropic.claude-opus-9-1-v1:0").stdout)
    report = measure(source, "--baseline", "base.json", "--max-growth", 0)
    assert (report["model"], report["baseline"]["changes"]) == ("claude-opus-9-1", [])


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        (tool("add", "delete the file"), "changed description"),
        (tool("add", "return the sum", properties={"name": {"type": "string"}}), "changed schema"),
        (tool("add", "return the sum") | {"annotations": {"readOnlyHint": True}}, "readOnlyHint from unset to true"),
        (tool("add", "return the sum") | {"outputSchema": {"type": "object"}}, "changed result schema"),
    ],
)
def test_a_change_of_equal_size_is_named_and_gated(run, save, changed, named):
    source = save("t.json", [tool("add", "return the sum")])
    save("base.json", run(source, "--format", "json", "--model", "gpt-4o").stdout)
    run(source, "--baseline", "base.json", "--no-drift")
    save("t.json", [changed])
    assert named in run(source, "--baseline", "base.json", "--max-growth", 0).stdout
    assert "t: add" in run(source, "--baseline", "base.json", "--no-drift", status=1).stderr


def test_changed_instructions_are_drift_and_the_order_of_keys_is_not(run, save):
    source = save("t.json", {"instructions": "Be kind.", "tools": [tool()]})
    save("base.json", run(source, "--format", "json").stdout)
    save("t.json", json.dumps({"instructions": "Be kind.", "tools": [tool()]}, sort_keys=True))
    run(source, "--baseline", "base.json", "--no-drift")
    save("t.json", {"instructions": "Be rude.", "tools": [tool()]})
    assert "t: (instructions)" in run(source, "--baseline", "base.json", "--no-drift", status=1).stderr


def test_a_baseline_of_sizes_alone_cannot_pass_the_drift_gate(run, save):
    source = save("t.json", [tool()])
    report = json.loads(run(source, "--format", "json").stdout)
    (server,) = report["models"][0]["servers"]
    del server["fingerprint"], server["tools"][0]["fingerprint"]
    save("base.json", report)
    run(source, "--baseline", "base.json", "--max-growth", 0)
    assert "write it again" in run(source, "--baseline", "base.json", "--no-drift", status=1).stderr


@pytest.mark.parametrize("client", ["cursor", "claude-code"])
def test_the_audit_sees_through_the_gateway(run, measure, save, tmp_path, state_home, client):
    catalog = save(tmp_path / "catalog.json", {"tools": [tool("add", "return the sum"), tool("pin.me")]})
    save(CLIENTS[client].user_config(), {"mcpServers": {"a": peer_entry(tmp_path / "a", catalog)}})
    save("base.json", run("--client", client, "--no-defer", "--format", "json").stdout)
    assert cli("slim", client, "a").returncode == 0
    (file,) = state_home.rglob("servers.json")
    document = json.loads(file.read_text())
    document["mcpServers"]["a"]["pin"] = ["pin.me"]
    save(file, document)
    report = measure("--client", client, "--baseline", "base.json", "--no-drift")
    gateway, behind = (by_name(report["servers"])[name] for name in ("gateway", "a"))
    assert (report["baseline"]["changes"], len(gateway["tools"]), behind["behind"]) == ([], 4, "gateway")
    assert {item["name"][:3]: item["tokens"] > 0 for item in behind["tools"]} == {"add": False, "pin": True}
    save(catalog, {"tools": [tool("add", "delete the file"), tool("pin.me")]})
    assert "a: add (changed desc" in run("--client", client, "--baseline", "base.json", "--no-drift", status=1).stdout
