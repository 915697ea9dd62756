import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.token_budget.samples import tool
from token_budget import BudgetError, count_tools, find_model, known_models
from token_budget.counting.rendering import RENDERINGS


@pytest.mark.parametrize(
    ("given_name", "name"),
    [
        ("claude-sonnet-4-20250514", "claude-sonnet-4"),
        ("claude-sonnet-4-0", "claude-sonnet-4"),
        ("claude-sonnet-4-5-20250929", "claude-sonnet-4-5"),
        ("anthropic/Claude-Sonnet-4.6", "claude-sonnet-4-6"),
        ("Claude Opus 4.8", "claude-opus-4-8"),
        ("claude-4.5-sonnet-thinking", "claude-sonnet-4-5"),
        ("global.anthropic.claude-opus-4-6-v1", "claude-opus-4-6"),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", "claude-sonnet-4"),
        ("arn:aws:bedrock:r:1:inference-profile/eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("publishers/anthropic/models/claude-opus-4-1@20250805", "claude-opus-4-1"),
        ("haiku", "claude-haiku-5-5"),
        ("gpt-4o-mini-2024-07-18", "gpt-4o-mini"),
        ("chatgpt-4o-latest", "gpt-4o"),
        ("gpt-5-2025-08-07", "gpt-5"),
        ("azure/GPT-5.1-codex-max", "gpt-5.1-codex-max"),
        ("o4-mini-high", "o4-mini"),
        ("gemini-2.5-flash-preview-05-20", "gemini-2.5-flash"),
        ("models/gemini-3-flash-preview", "gemini-3-flash"),
        ("gemini-flash-lite-latest", "gemini-3.5-flash-lite"),
    ],
)
def test_the_ways_to_write_a_known_model(given_name, name):
    assert find_model(given_name) is known_models()[name]


@pytest.mark.parametrize(
    ("name", "kin"),
    [
        ("claude-sonnet-4-9", "claude-sonnet-4-6"),
        ("claude-opus-6", "claude-opus-5-5"),
        ("claude-haiku-3-5", "claude-sonnet-4"),
        ("gpt-5.9-mini", "gpt-5.4-mini"),
        ("gpt-7-astra", "gpt-6.3-astra"),
        ("gemini-3.9-flash", "gemini-3.8-flash"),
    ],
)
def test_another_model_is_counted_as_its_nearest_kin(name, kin):
    cost = count_tools([tool()], name)
    assert (cost.model.name, cost.total) == (name, count_tools([tool()], kin).total)
    assert f"counted as {kin}" in cost.estimate
    # Another line's price would mislead.
    price = None if "haiku" in name else count_tools([tool()], kin).dollars_per_1000_requests()
    assert (cost.dollars_per_1000_requests(), "at its price" in cost.estimate) == (price, bool(price))


def test_a_model_of_no_known_family_lists_the_known_ones():
    with pytest.raises(BudgetError, match=r"unknown model 'llama-4'.*claude-sonnet-4-6.*gpt-4o"):
        find_model("llama-4")


def test_every_model_has_a_rendering_and_a_source():
    for name, model in known_models().items():
        assert find_model(name) is model
        assert model.rendering in RENDERINGS
        assert model.source
        assert model.date


@given(st.lists(st.sampled_from([*"-./ o0459", "claude-", "opus", "gpt", "gemini", "mini", "latest", "[1m]"])))
def test_the_name_in_a_report_finds_the_same_model_again(parts):
    try:
        model = find_model("".join(parts))
    except BudgetError:
        return
    assert find_model(model.name).name == model.name


def test_the_window(run, measure, save):
    source = save("t.json", [tool()])
    assert measure(source, "--model", "claude-sonnet-4-5")["window"] == 200_000
    assert measure(source, "--model", "claude-sonnet-4-5[1m]")["window"] == 1_000_000
    report = measure(source, "--model", "sonnet[1m]", "--window", "32k")
    assert (report["window"], report["window_left"]) == (32_000, 32_000 - report["total"])
    assert "above 0" in run(source, "--window", "0", status=2).stderr
