"""Prints how close the analyzer is to input-token counts that the providers' APIs reported.

    python tests/benchmarks/token_accuracy.py FOLDER

FOLDER holds anthropic.json, openai.json and gemini.json. Each is a list of recorded requests, with `model`, `api`,
`system`, `messages`, `tools`, `params` and `reported_input_tokens`, and `host` where that is "vertex".
"""

import argparse
import json
import statistics
import sys
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from token_budget import BudgetError, Meter, find_model, known_models, parse_server

PROVIDERS = ("anthropic", "openai", "gemini")
FAMILIES = {"claude": "Claude", "gpt": "OpenAI", "o": "OpenAI", "gemini-2": "Gemini 2.5", "gemini-3": "Gemini 3"}
ANSWER_SCHEMA_KEYS = ('"json_schema"', '"responseSchema"', '"responseJsonSchema"', '"response_schema"')
CLAUDE_FRAMES = {"claude-3.0": 7, "claude-4.7": 11, "claude-4.8": 6}

meter = cache(Meter)


@dataclass(frozen=True)
class ToolSet:
    """`billed` is the API's count less the prompt: what the tools added."""

    family: str
    model: str
    tools: list
    billed: int

    def ours(self):
        return meter(self.model).servers([parse_server("recorded", self.tools)]).total


def family_of(model):
    return next((family for start, family in FAMILIES.items() if model.startswith(start)), None)


def reason_to_leave_out(recording):
    params = recording["params"]
    choice = params.get("tool_choice") or params.get("toolConfig", {}).get("functionCallingConfig", {}).get("mode")
    if not recording["tools"]:
        return "no tools"
    try:
        name = find_model(recording["model"]).name
    except BudgetError:
        name = ""
    if name not in known_models() or not family_of(name):
        return "another model"
    if "/" in recording["model"] and recording["api"] == "chat":
        return "through a router"
    if recording.get("host") == "vertex":
        return "Vertex, which reports only names and descriptions"
    if any(key in json.dumps(params) for key in ANSWER_SCHEMA_KEYS):
        return "a schema for the answer"
    if any(tool.get("defer_loading") for tool in recording["tools"]):
        return "deferred by the API"
    if (choice.get("type") if isinstance(choice, dict) else choice) not in (None, "auto", "AUTO"):
        return "tool choice not automatic"
    if params.get("thinking", {}).get("type", "disabled") != "disabled":
        return "thinking"
    return None


def prompt_tokens(recording):
    """What the request would have cost without tools, and what Chat Completions adds to them on GPT-5."""
    counter, system = meter(recording["model"]), recording["system"]
    name = counter.model.name
    text = sum(counter.text(message["content"]) for message in recording["messages"]) + counter.text(system or "")
    if name.startswith("claude"):
        return text + CLAUDE_FRAMES[counter.model.tokenizer] + bool(system)
    if name.startswith("gemini"):
        return text + 1 + bool(system)
    if name.startswith(("gpt-5", "gpt-6")):
        return text + 6 + 4 * bool(system) + 82 * (recording["api"] == "chat")
    return text + 7 + 4 * bool(system)


def load(folder):
    """The distinct tool sets of each model and API, and the number of recordings left out for each reason."""
    tool_sets, left_out = {}, Counter()
    for provider in PROVIDERS:
        recordings = json.loads((folder / f"{provider}.json").read_text(encoding="utf-8"))
        # Of several recordings of one tool set, the one with the shortest prompt says most about the tools.
        for recording in sorted(recordings, key=lambda recording: recording["reported_input_tokens"]):
            if not (reason := reason_to_leave_out(recording)):
                model = find_model(recording["model"]).name
                key = (model, recording["api"], json.dumps(recording["tools"], sort_keys=True))
                if key not in tool_sets:
                    billed = recording["reported_input_tokens"] - prompt_tokens(recording)
                    tool_sets[key] = ToolSet(family_of(model), model, recording["tools"], billed)
                    continue
            left_out[provider, reason or "same tool set again"] += 1
    return list(tool_sets.values()), left_out


def is_close(count, billed):
    return abs(count - billed) <= max(8, 0.02 * billed)


def print_scores(tool_sets, counts_by_analyzer):
    print(f"{'':12}{'analyzer':14}{'tool sets':>10}{'exact':>7}{'within 2% or 8':>17}{'median error':>14}{'worst':>8}")
    pairs = defaultdict(list)
    for analyzer, counts in counts_by_analyzer.items():
        for tool_set, count in zip(tool_sets, counts, strict=True):
            pairs[tool_set.family, analyzer].append((count, tool_set.billed))
    for (family, analyzer), scored in sorted(pairs.items(), key=lambda item: item[0][0]):
        errors = [abs(count - billed) / billed for count, billed in scored]
        exact, close = sum(error == 0 for error in errors), sum(is_close(*pair) for pair in scored)
        print(
            f"{family:12}{analyzer:14}{len(scored):>10}{exact:>7}{f'{close} ({close / len(scored):.1%})':>17}"
            f"{statistics.median(errors):>14.1%}{max(errors):>8.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--misses", action="store_true", help="list the tool sets that are not within 2%% or 8 tokens")
    arguments = parser.parse_args()
    tool_sets, left_out = load(arguments.folder)
    counts = [tool_set.ours() for tool_set in tool_sets]
    print(f"Python {sys.version.split()[0]}. Errors are shares of what the tools cost, not of the whole request.\n")
    print_scores(tool_sets, {"token-budget": counts})
    print("\nRecordings left out")
    for (provider, reason), number in sorted(left_out.items()):
        print(f"  {provider:10}{number:>5}  {reason}")
    if arguments.misses:
        print("\nMisses")
        for tool_set, count in zip(tool_sets, counts, strict=True):
            if not is_close(count, tool_set.billed):
                names = ", ".join(tool.name for tool in parse_server("", tool_set.tools).tools)
                print(f"  {tool_set.model:24} API {tool_set.billed:>5}  ours {count:>5}  {names[:60]}")


if __name__ == "__main__":
    main()
