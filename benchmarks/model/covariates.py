"""Score each validation task with its covariates, without them, and with five of pure noise added.

    python -m benchmarks.model.covariates MODEL SUITE [--tasks PATTERN...] [--no-noise]

SUITE is written by benchmarks.model.covariate_tasks. Choose settings here, never on fev-bench.
"""

import argparse
import copy
import time
from dataclasses import replace

import pandas as pd

from benchmarks.model.covariate_tasks import NOISE, TARGET_DATASETS
from kairos.forecasting.metrics import geometric_mean
from pipelines.commands.evaluate_plans import choose
from pipelines.evaluation import fev
from pipelines.evaluation.reports import covariate_verdict
from pipelines.forecasting.models import Model, add_model_arguments, forecast_settings


def with_noise(task: fev.FevTask) -> fev.FevTask:
    known = (*task.definition.known_dynamic_columns, *NOISE)
    return replace(task, definition=task.definition.model_copy(update={"known_dynamic_columns": known}))


def compare(model: Model, tasks: list[fev.FevTask], noise: bool) -> pd.DataFrame:
    """By task: SQL over seasonal naive's, and the 80% band's coverage with covariates."""
    alone, rows = copy.copy(model), {}
    alone.settings = model.settings.model_copy(update={"covariates": False})
    for task in tasks:
        result = task.run([model])
        row = {"without": task.run([alone]).normalised("SQL"), "with": result.normalised("SQL")}
        row["with / without"] = row["with"] / row["without"]
        if noise:
            row["noise / with"] = with_noise(task).run([model]).normalised("SQL") / row["with"]
        rows[task.name] = row | {"80% band": result.model["coverage"]}
    return pd.DataFrame(rows).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_model_arguments(parser)
    parser.add_argument("suite")
    parser.add_argument("--tasks", nargs="+", metavar="PATTERN")
    parser.add_argument("--no-noise", action="store_true", help="skip the run with noise")
    args = parser.parse_args()
    model, began = Model(args.model, forecast_settings(args)), time.process_time()
    table = compare(model, choose(fev.find_tasks(args.suite)[0], args.tasks), not args.no_noise)
    overall = table.apply(geometric_mean).to_frame("all").T.assign(**{"80% band": table["80% band"].mean()})
    print(pd.concat([table, overall]).to_string(float_format="{:.3f}".format))
    print(
        f"SQL relative to seasonal naive. Skill {fev.skill(table['with']):.1f} with covariates and "
        f"{fev.skill(table['without']):.1f} without\n"
        f"covariates: {covariate_verdict(model)}; {time.process_time() - began:.1f} CPU-seconds"
    )
    if seen := sorted(
        {name for stage in model.lineage for name in stage.get("datasets", ())} & {*TARGET_DATASETS}
    ):
        print(f"NOT HELD OUT: the model was trained on {', '.join(seen)}")


if __name__ == "__main__":
    main()
