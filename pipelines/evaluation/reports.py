"""Each evaluation's results as a table for the CSV and a summary for people."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from kairos.forecasting.outputs import DECILES_ONLY
from pipelines.evaluation import backtest, fev, gift_eval, tslib
from pipelines.evaluation.benchmark import leak_verdict
from pipelines.evaluation.scoring import Result, aggregate
from pipelines.forecasting.models import BASELINE, Model
from pipelines.outputs import reading_lines, some

CELL_FORMATS = {"tasks": "{:.0f}", "bias": "{:+.1%}"}
CELL_FORMATS |= dict.fromkeys(("coverage", "win rate", "at or below"), "{:.1%}")
CELL_FORMATS |= dict.fromkeys(("SQL skill", "MASE skill", "SQL skill, known covariates"), "{:.1f}")
CELL_FORMATS |= dict.fromkeys(("wins", "losses", "ties"), "{:.0f}")
CELL_FORMATS |= dict.fromkeys(("sign test", "Wilcoxon"), "{:.4f}")
STEP_ROWS = 8
ROLE_LABELS = {
    "known": "known covariates, given over each window",
    "past": "past covariates, withheld over each window (see --known)",
    "target": "related targets, withheld over each window",
}


class Report(NamedTuple):
    table: pd.DataFrame
    sections: list[str]

    @property
    def text(self) -> str:
        return "\n\n".join(self.sections) + "\n"


def layout(table: pd.DataFrame) -> str:
    cells = table.map("{:.3f}".format).assign(
        **{name: table[name].map(form.format) for name, form in CELL_FORMATS.items() if name in table}
    )
    cells = cells.rename(columns={"coverage": "80% band"})
    return cells.rename_axis(None).rename_axis(table.index.names, axis="columns").to_string()


def heading(model: Model, name: str) -> str:
    changed = model.settings.model_dump(exclude_defaults=True) if model.forecaster else {}
    return name + "".join(f" ({key}={value})" for key, value in changed.items())


def published_section(table: pd.DataFrame, incomplete: list[str], tasks: int) -> str:
    left_out = f"\nleft out for lack of a task: {some(incomplete)}" if incomplete else ""
    return f"Published models, on the same {tasks} tasks\n{layout(table)}{left_out}"


def comparison_sections(name: str, ratios: pd.DataFrame, tests: pd.DataFrame) -> list[str]:
    corrected = ", with Holm's correction" if len(ratios.columns.unique(0)) > 1 else ""
    return [
        f"The error of {name} over each other model's, by source dataset (below 1 is a win)\n"
        + ratios.to_string(float_format="{:.3f}".format),
        f"Wins and losses of {name} on {len(ratios)} source datasets, and two-sided p-values{corrected}\n"
        + layout(tests.set_axis([f"{rival} by {metric}" for rival, metric in tests.index])),
    ]


def covariate_verdict(model: Model) -> str:
    if model.uses_covariates:
        return "used"
    return "NOT USED, " + (
        "the model cannot take them" if model.settings.covariates else "as --no-covariates asks"
    )


def fev_report(
    model: Model,
    name: str,
    results: dict[fev.FevTask, Result],
    absent: list[str],
    published: pd.DataFrame | None,
) -> Report:
    overall, (table, incomplete) = (
        fev.skills(list(results.values())),
        fev.leaderboard(name, results, published),
    )
    rivals = "seasonal naive" if len(table) == 2 and BASELINE in table.index else "the published models"
    lines = [
        f"{heading(model, name)} on fev, {len(results)} tasks",
        f"skill {overall['SQL skill']:.1f} by SQL and {overall['MASE skill']:.1f} by MASE "
        f"(seasonal naive is 0; higher is better); the 80% band covers {overall['coverage']:.1%}",
        f"win rate {table['win rate'][f'{name} (this run)']:.1%} against {rivals}",
        f"covariates and related targets: {covariate_verdict(model)}",
        f"leaks: {leak_verdict(model, list(results))}",
        *([f"not scored, for lack of their data: {some(absent)}"] if absent else []),
    ]
    sections = ["\n".join(lines), layout(fev.breakdown(results).rename_axis("tasks with"))]
    if published is not None:
        sections.append(published_section(table, incomplete, len(results)))
    return Report(fev.result_table(name, results, model.uses_covariates), sections)


def gift_eval_report(
    model: Model, name: str, results: dict[gift_eval.GiftTask, Result], published: pd.DataFrame | None
) -> Report:
    overall = aggregate(list(results.values()))
    sections = [
        f"{heading(model, name)} on GIFT-Eval, {len(results)} of {len(gift_eval.TASKS)} tasks\n"
        f"normalised MASE {overall['MASE']:.3f}, CRPS {overall['CRPS']:.3f} (seasonal naive is 1; "
        f"lower is better); the 80% band covers {overall['coverage']:.1%}\n"
        f"leaks: {leak_verdict(model, list(results))}",
        *(layout(gift_eval.breakdown(results, by)) for by in ("term", "domain", "frequency")),
    ]
    if published is not None:
        sections.append(
            published_section(*gift_eval.beside_published(name, results, published), len(results))
        )
    return Report(gift_eval.leaderboard_table(name, results), sections)


def tslib_report(model: Model, name: str, results: dict[tslib.TslibTask, Result]) -> Report:
    table, stride = tslib.result_table(name, results), next(iter(results)).stride
    origins = "every origin" if stride == 1 else f"one origin in {stride} (published figures use them all)"
    summary = (
        f"{heading(model, name)} on TSLib, {len(results)} of {tslib.TASK_COUNT} tasks, {origins}\n"
        f"leaks: {leak_verdict(model, list(results))}"
    )
    return Report(table, [summary, layout(tslib.summary_table(table))])


def covariate_lines(
    models: Sequence[Model], names: Sequence[str], roles: Iterable[Sequence[str]]
) -> list[str]:
    """What the models were given beside each series, from (role, name), and which could not use it."""
    found = dict.fromkeys((role, name) for role, name in roles)
    lines = [
        f"{label}: {some(columns, 10)}"
        for role, label in ROLE_LABELS.items()
        if (columns := [name for its_role, name in found if its_role == role])
    ]
    return lines + [
        f"covariates for {name}: {covariate_verdict(model)}"
        for name, model in zip(names[:-1] or names, models, strict=False)
        if lines and not model.uses_covariates
    ]


def backtest_report(
    models: Sequence[Model],
    names: Sequence[str],
    task: backtest.BacktestTask,
    notes: list[str],
    results: list[dict[str, Any]],
) -> Report:
    """`models` ends with the baseline. `notes` are those of planning."""
    rows, skipped = backtest.merge(results, task)
    count, seasons = len(rows) // len(models), ", ".join(map(str, sorted(set(rows.season))))
    last = len(models) - 1
    pairs = [(0, index) for index in range(1, last)] + [(index, last) for index in range(last)]
    lines = [
        f"{names[a]} has a lower CRPS than {names[b]} on {backtest.wins(rows, a, b):,} of {count:,} series"
        for a, b in pairs
    ]
    lines += covariate_lines(models, names, (pair for result in results for pair in result["covariates"]))
    if skipped:
        wanted = "before a window and throughout it" if task.outputs.total else "before or in the windows"
        lines.append(f"not scored, for want of observed values {wanted}: {some(skipped)}")
    lines += reading_lines([*notes, *(note for result in results for note in result["notes"])])
    lines += [f"note: {line}" for line in backtest.merged_notes(results).lines()]
    bias = backtest.step_table(results, names, 1).bias.droplevel("step")
    scored = f"{'the totals of ' * task.outputs.total}the last {task.windows} x {task.horizon} points"
    sections = [
        f"Backtest of {count:,} series: {scored}, season {seasons}",
        layout(backtest.summary_table(rows, names).assign(bias=bias)),
    ]
    if task.outputs != DECILES_ONLY:
        cases = f"{rows.points[rows.model == 0].sum():,} {'totals' if task.outputs.total else 'points'}"
        levels = backtest.level_table(rows, names, task.outputs.quantiles)
        sections.append(
            f"By level, over {cases}: how often the actual was at or below it, and the mean loss\n"
            + layout(
                levels.set_axis(
                    pd.Index([f"{level:<5} {name}" for level, name in levels.index], name="level")
                )
            )
        )
    if not task.outputs.total:
        steps = backtest.step_table(results, names, STEP_ROWS)
        by_step = pd.DataFrame({f"MASE {name}": steps.MASE[name] for name in names})
        sections.append(
            f"By step; the band and the bias are those of {names[0]}\n"
            + layout(by_step.join(steps.loc[names[0], ["coverage", "bias"]]))
        )
    table = rows.assign(model=[names[index] for index in rows.model])
    return Report(
        table.drop(columns=["points", "pinball", "size", "piece"]),
        sections + ["\n".join(lines)] * bool(lines),
    )
