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
from token_budget.savings.shortcuts import Recommendation, price_choices
from token_budget.schema.definitions import Server
from token_budget.schema.references import is_cyclic
from token_budget.text import some
from token_budget.usage import Usage


@dataclass(frozen=True)
class ModelReport:
    cost: ModelCost
    advice: tuple[Advice, ...]
    notes: tuple[str, ...]
    comparison: Comparison | None
    choices: tuple[Recommendation, ...] = ()

    @property
    def recommendations(self) -> tuple[Recommendation, ...]:
        return tuple(choice for choice in self.choices if choice.wins)


@dataclass(frozen=True)
class Report:
    """`failures` says why a CI job should fail; it is empty if the job should pass."""

    models: tuple[ModelReport, ...]
    budget: int | None
    failures: tuple[str, ...]
    max_growth: int | None = None
    usage: Usage | None = None


def analyze(
    servers: Iterable[Server],
    models: Sequence[str] = (DEFAULT_MODEL,),
    *,
    budget: int | None = None,
    baseline: Mapping[str, Snapshot] | None = None,
    max_growth: int | None = None,
    window: int | None = None,
    no_drift: bool = False,
    usage: Usage | None = None,
) -> Report:
    """Measures `servers` as the tools of one request, on each model. `window` replaces each model's own."""
    check_options(models, baseline, max_growth, no_drift)
    named = list(_with_distinct_names(servers))
    # Behind the gateway, shorter definitions would save next to nothing.
    direct = [server for server in named if not (server.behind or server.is_gateway)]
    proposals = [proposal for proposal in propose(direct) if proposal.changes]
    cyclic = [tool.name for server in named for tool in server.tools if is_cyclic(tool.schema)]
    reports = []
    for model in dict.fromkeys(model.with_window(window) if window else model for model in map(find_model, models)):
        meter = Meter(model)
        cost = meter.servers(named)
        comparison = baseline[cost.model.name].compare(cost) if baseline else None
        notes = tuple(_notes(cost.model, named, cyclic, comparison))
        advice = measure_proposals(proposals, meter)
        reports.append(ModelReport(cost, advice, notes, comparison, price_choices(named, cost, meter)))
    failures = (text for report in reports for text in _failures(report, budget, max_growth, no_drift))
    return Report(tuple(reports), budget, tuple(dict.fromkeys(failures)), max_growth, usage)


def check_options(
    models: Sequence[str], baseline: Mapping[str, Snapshot] | None, max_growth: int | None, no_drift: bool
) -> None:
    if not models:
        raise BudgetError("name at least one model")
    if max_growth is not None and baseline is None:
        raise BudgetError("--max-growth needs a --baseline to compare with")
    if no_drift and baseline is None:
        raise BudgetError("--no-drift needs a --baseline to compare with")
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
        yield f"Not compared, since one of the two runs did not measure it: {some(comparison.skipped)}."
    if comparison and not comparison.same_method:
        yield "Only one of the two runs is an estimate, so unchanged tools differ too. Use the same Python for both."
    if comparison and comparison.changes and not comparison.same_rules:
        yield "The baseline was counted by another release's rules, so unchanged tools may differ. Write it again."
    if comparison and not comparison.has_fingerprints:
        yield "The baseline holds only sizes, so a change of equal size is not seen. Write it again."


def _drift(comparison: Comparison) -> Iterator[str]:
    if not comparison.has_fingerprints:
        yield "--no-drift cannot check this baseline, which holds only sizes; write it again"
    if comparison.unaudited:
        yield f"--no-drift cannot check {some(comparison.unaudited)}, which the baseline lacks; write it again"
    if drifted := [f"{change.server}: {change.tool}" for change in comparison.changes if change.drift]:
        yield f"definitions changed since the baseline: {some(drifted)}"


def _failures(report: ModelReport, budget: int | None, max_growth: int | None, no_drift: bool) -> Iterator[str]:
    cost, comparison = report.cost, report.comparison
    is_empty = all(server.error for server in cost.servers)
    for server in cost.servers:
        # A server behind the gateway adds nothing to a request, so a budget can do without it.
        is_needed = not server.is_skipped and (comparison or (budget is not None and not server.behind))
        if server.error and (is_needed or is_empty):
            yield f"{server.name} could not be measured: {server.error}"
    if no_drift and comparison:
        yield from _drift(comparison)
    if budget is not None and cost.total > budget:
        yield f"{cost.model.name}: {cost.total:,} tokens is {cost.total - budget:,} over the budget of {budget:,}"
    if max_growth is not None and comparison and comparison.growth > max_growth:
        yield f"{cost.model.name}: grew by {comparison.growth:,} tokens, and --max-growth allows {max_growth:,}"
