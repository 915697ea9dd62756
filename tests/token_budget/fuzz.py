"""Feeds malformed schemas to every rendering, cut and report: `python -m tests.token_budget.fuzz SECONDS [SEED]`."""

import copy
import json
import random
import sys
import time

from token_budget import analyze, parse_server, render, slim
from token_budget.reports import FORMATS

MODELS = ("claude-sonnet-4", "claude-opus-4-8", "gpt-5.4", "gemini-2.5-flash", "gemini-3.5-flash")
NAMES = ("a", "b", "title", "type", "properties", "$ref", "$defs", "description", "", "a/b", "0")
TYPES = ("object", "array", "string", "integer", "null", "nonsense")
TEXTS = (
    "",
    " ",
    "A",
    "\n\n",
    "\ud800",
    "\x1b[2J",
    "</script>|`",
    "读取。",
    "🧮",
    "One more long sentence, said again and again. ",
)
POINTERS = (
    *("#", "#/", "#/$defs", "#/$defs/a", "#/$defs/b", "#/definitions/a", "#/$defs/a~1b", "#/%24defs/a", "#a"),
    *("#/properties", "#/properties/a", "#/anyOf/0", "#/anyOf/-1", "#/anyOf/x", "#/default", "#/enum/0", "other.json"),
)
NESTED = ("items", "additionalProperties", "not", "if")
LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
MAPS = ("properties", "properties", "properties", "$defs", "$defs", "definitions", "patternProperties", "dependencies")
DATA = (
    "enum",
    "const",
    "default",
    "required",
    "title",
    "description",
    "minimum",
    "pattern",
    "format",
    "$schema",
    "$id",
)
SLOW = 5


def junk(rng, depth):
    match rng.randrange(8 if depth > 0 else 5):
        case 0:
            return rng.choice((None, True, False, 0, -1.5, 10**30, float("inf")))
        case 1 | 2:
            return rng.choice(TEXTS) * rng.choice((1, 1, 30))
        case 3 | 4:
            return rng.choice(NAMES + TYPES + POINTERS)
        case 5:
            return [junk(rng, depth - 2) for _ in range(rng.choice((0, 1, 3, 25)))]
    return schema(rng, depth - 1)


def schema(rng, depth):
    node = {}
    for _ in range(rng.randrange(5)):
        match rng.randrange(9 if depth > 0 else 4):
            case 0:
                node["type"] = rng.choice((rng.choice(TYPES), rng.choices(TYPES, k=3)))
            case 1:
                node["$ref"] = rng.choice(POINTERS)
            case 2:
                node[rng.choice(DATA)] = junk(rng, depth - 1)
            case 3:
                node[rng.choice((*NESTED, *LISTS, *MAPS, "type", "$ref"))] = junk(rng, depth - 1)
            case 4:
                node[rng.choice(NESTED)] = schema(rng, depth - 1)
            case 5:
                node[rng.choice(LISTS)] = [schema(rng, depth - 1)] * rng.randrange(3)
            case _:
                node[rng.choice(MAPS)] = {name: schema(rng, depth - 1) for name in rng.sample(NAMES, rng.randrange(4))}
    return node


def tower(rng):
    """One shape nested to near the limit, where anything done twice at each level never ends."""
    node, shape = schema(rng, 1), schema(rng, 1)
    key, kinds = rng.choice(("properties", "items", "anyOf")), rng.choice(("object", ["object", "array", "object"]))
    for _ in range(rng.choice((10, 42))):
        node = shape | {"type": kinds, key: {"properties": {"a": node}, "items": node, "anyOf": [node]}[key]}
    return node


def check(seed, tools=40):
    rng = random.Random(seed)
    definitions = [
        {"name": rng.choice(TEXTS) + "t", "description": rng.choice(TEXTS), "inputSchema": make}
        for make in [*(schema(rng, rng.randrange(5)) for _ in range(tools)), tower(rng)]
    ]
    definitions = json.loads(json.dumps(definitions))
    untouched = copy.deepcopy(definitions)
    servers = [parse_server(rng.choice(TEXTS), [definition]) for definition in definitions]
    report = analyze(servers, MODELS)
    for model in report.models:
        for tool in (tool for server in model.cost.servers for tool in server.tools):
            parts = (tool.name_tokens, tool.description_tokens, tool.schema_tokens)
            assert min(parts) >= 0
            assert sum(parts) == tool.tokens > 0
    for format in FORMATS:
        assert b"\x1b" not in render(report, format).encode()
    for server in servers:
        slimmed = slim(server).tools[0].schema
        assert len(json.dumps(slimmed)) <= len(json.dumps(server.tools[0].schema))
    assert definitions == untouched


def main(seconds, seed=0):
    end, first, findings = time.monotonic() + seconds, seed, 0
    while (start := time.monotonic()) < end:
        cpu = time.process_time()
        try:
            check(seed, tools=200)
            assert time.process_time() - cpu < SLOW, f"took {time.monotonic() - start:.1f} s"
        except Exception as error:
            findings += 1
            print(f"seed {seed}: {error!r}", flush=True)
        seed += 1
    print(f"{(seed - first) * 201:,} schemas, {findings} findings")
    sys.exit(bool(findings))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
