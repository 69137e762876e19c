"""Can a linear classifier tell from frozen embeddings which held-out dataset a window comes from?

    python -m benchmarks.model.linear_probe MODEL DATA/train

Windows are standardised, so level and scale give nothing away. The classifier learns on the first 60%
of each series and is tested on the rest.
"""

import argparse

import numpy as np
import torch

from benchmarks.model.validation import HELD_OUT, add_data_arguments, read_dataset
from kairos import Forecaster, KairosModel
from kairos.forecasting.seasonal_naive import fill_forward

LENGTH, PER_CLASS, TRAIN_SHARE = 256, 200, 0.6
PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1)


def draw(series: list[np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """[PER_CLASS, LENGTH] standardised windows, with their few gaps filled so that gaps give no clue."""
    windows: list[np.ndarray] = []
    for _ in range(100 * PER_CLASS):
        values = series[rng.integers(len(series))]
        first = rng.integers(len(values) - LENGTH + 1)
        window = values[first : first + LENGTH].astype(np.float64)
        observed = np.isfinite(window)
        if observed.mean() > 0.9 and np.nanstd(window) > 0:
            window = fill_forward(window, observed)
            windows.append((window - window.mean()) / window.std())
        if len(windows) == PER_CLASS:
            return np.array(windows)
    raise SystemExit("error: a dataset has too few windows that are observed and not flat")


def classify(train: np.ndarray, labels: np.ndarray, test: np.ndarray, penalty: float) -> np.ndarray:
    """Labels for `test` from multinomial logistic regression on standardised features."""
    x, unseen = (
        torch.tensor((rows - train.mean(0)) / (train.std(0) + 1e-8)).float() for rows in (train, test)
    )
    linear = torch.nn.Linear(x.shape[1], int(labels.max()) + 1)
    optimiser = torch.optim.LBFGS(linear.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def objective() -> torch.Tensor:
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(linear(x), torch.tensor(labels))
        loss = loss + penalty * linear.weight.square().sum()
        loss.backward()
        return loss

    optimiser.step(objective)
    return linear(unseen).argmax(1).numpy()


def accuracy(train: np.ndarray, test: np.ndarray, labels: np.ndarray) -> float:
    """Test accuracy, with the penalty chosen on a quarter of the training windows."""
    held = np.arange(len(train)) % 4 == 0
    best = max(
        PENALTIES,
        key=lambda p: np.mean(classify(train[~held], labels[~held], train[held], p) == labels[held]),
    )
    return float(np.mean(classify(train, labels, test, best) == labels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    add_data_arguments(parser)
    args = parser.parse_args()
    torch.manual_seed(0)
    rng, trained, train, test = np.random.default_rng(0), Forecaster.load(args.model), [], []
    for name in HELD_OUT:
        series = read_dataset(args.data / name, args.cache)
        halves = [np.split(values, [int(TRAIN_SHARE * len(values))]) for values in series]
        if halves := [pair for pair in halves if len(pair[1]) >= LENGTH]:
            train.append(draw([early for early, _ in halves], rng))
            test.append(draw([late for _, late in halves], rng))
    labels = np.repeat(np.arange(len(train)), PER_CLASS)
    features = {
        "embeddings": trained.embed,
        "embeddings, untrained model": Forecaster(KairosModel(trained.model.config)).embed,
        "log spectrum": lambda windows: np.log(np.abs(np.fft.rfft(windows))[:, 1:] + 1e-3),
        "raw values": lambda windows: windows,
    }
    print(f"{len(train)} classes, {len(labels)} training and {len(labels)} test windows of {LENGTH} points")
    for name, extract in features.items():
        print(
            f"{name:28} {accuracy(extract(np.concatenate(train)), extract(np.concatenate(test)), labels):.1%}"
        )
    print(f"{'chance':28} {1 / len(train):.1%}")


if __name__ == "__main__":
    main()
