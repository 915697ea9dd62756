"""Puts counts, advice and the gate together into one report."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from token_budget.baseline import Comparison, Snapshot
from token_budget.counting.costs import Meter, ModelCost
from token_budget.counting.models import DEFAULT_MODEL, Model, find_model
from token_budget.counting.rendering import RENDERINGS
from token_budget.errors import BudgetError
from token_budget.savings.advice import Advice, measure_proposals, propose
from token_budget.savings.shortcuts import Recommendation, recommend
from token_budget.schema.definitions import Server
from token_budget.schema.references import is_cyclic
from token_budget.text import some


@dataclass(frozen=True)
class ModelReport:
    cost: ModelCost
    advice: tuple[Advice, ...]
    notes: tuple[str, ...]
    comparison: Comparison | None
    recommendations: tuple[Recommendation, ...] = ()


@dataclass(frozen=True)
class Report:
    """`failures` says why a CI job should fail; it is empty if the job should pass."""

    models: tuple[ModelReport, ...]
    budget: int | None
    failures: tuple[str, ...]
    max_growth: int | None = None


def analyze(
    servers: Iterable[Server],
    models: Sequence[str] = (DEFAULT_MODEL,),
    *,
    budget: int | None = None,
    baseline: Mapping[str, Snapshot] | None = None,
    max_growth: int | None = None,
    window: int | None = None,
) -> Report:
    """Measures `servers` as the tools of one request, on each model. `window` replaces each model's own."""
    check_options(models, baseline, max_growth)
    named = list(_with_distinct_names(servers))
    proposals = [proposal for proposal in propose(named) if proposal.changes]
    cyclic = [tool.name for server in named for tool in server.tools if is_cyclic(tool.schema)]
    reports = []
    for model in dict.fromkeys(model.with_window(window) if window else model for model in map(find_model, models)):
        meter = Meter(model)
        cost = meter.servers(named)
        comparison = baseline[cost.model.name].compare(cost) if baseline else None
        notes = tuple(_notes(cost.model, named, cyclic, comparison))
        advice = measure_proposals(proposals, meter)
        reports.append(ModelReport(cost, advice, notes, comparison, recommend(named, cost)))
    failures = (text for report in reports for text in _failures(report, budget, max_growth))
    return Report(tuple(reports), budget, tuple(dict.fromkeys(failures)), max_growth)


def check_options(models: Sequence[str], baseline: Mapping[str, Snapshot] | None, max_growth: int | None) -> None:
    if not models:
        raise BudgetError("name at least one model")
    if max_growth is not None and baseline is None:
        raise BudgetError("--max-growth needs a --baseline to compare with")
    for model in map(find_model, models):
        if baseline is not None and model.name not in baseline:
            raise BudgetError(f"the baseline has no figures for {model.name}; it has {', '.join(baseline) or 'none'}")


def _with_distinct_names(servers: Iterable[Server]) -> Iterator[Server]:
    uses: Counter[str] = Counter()
    for server in servers:
        name = server.name
        while uses[name]:
            uses[server.name] += 1
            name = f"{server.name} ({uses[server.name]})"
        uses[name] += 1
        yield replace(server, name=name)


def _notes(model: Model, servers: Sequence[Server], cyclic: list[str], comparison: Comparison | None) -> Iterator[str]:
    if cyclic:
        yield f"Cyclic $ref in {some(cyclic)}: a recursive type is expanded only once."
    if unrecorded := RENDERINGS[model.rendering].unrecorded:
        guessed = [(tool.name, keys) for server in servers for tool in server.tools if (keys := unrecorded(tool))]
        if guessed:
            keywords = ", ".join(sorted({key for _, keys in guessed for key in keys}))
            yield f"Extrapolated for {some([name for name, _ in guessed])}: no API count covers {keywords}."
    if comparison and comparison.skipped:
        yield f"Not compared, since one of the two runs could not measure it: {some(comparison.skipped)}."
    if comparison and not comparison.same_method:
        yield "Only one of the two runs is an estimate, so unchanged tools differ too. Use the same Python for both."
    if comparison and comparison.changes and not comparison.same_rules:
        yield "The baseline was counted by another release's rules, so unchanged tools may differ. Write it again."


def _failures(report: ModelReport, budget: int | None, max_growth: int | None) -> Iterator[str]:
    cost, comparison = report.cost, report.comparison
    unmeasured = [server for server in cost.servers if server.error]
    if budget is not None or comparison or len(unmeasured) == len(cost.servers):
        yield from (f"{server.name} could not be measured: {server.error}" for server in unmeasured)
    if budget is not None and cost.total > budget:
        yield f"{cost.model.name}: {cost.total:,} tokens is {cost.total - budget:,} over the budget of {budget:,}"
    if max_growth is not None and comparison and comparison.growth > max_growth:
        yield f"{cost.model.name}: grew by {comparison.growth:,} tokens, and --max-growth allows {max_growth:,}"
