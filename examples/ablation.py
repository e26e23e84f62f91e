"""What each training technique is worth on Fashion-MNIST. Prints a table and draws a plot.

Run it from the repository's root: python -m examples.ablation [plot.png]
"""

import sys
import warnings
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from sklearn.exceptions import ConvergenceWarning

from examples.fashion_mnist import load_fashion_mnist
from fastnn import PCA, MLPClassifier

SEEDS = 3
ROWS = 10_000
COMMON = {
    "hidden_layer_sizes": (128, 128),
    "solver": "sgd",
    "learning_rate_init": 0.01,
    "batch_size": 100,
    "max_iter": 15,
}
# Each study: the settings that its arms share, and each arm's own.
STUDIES: dict[str, tuple[dict[str, Any], dict[str, dict[str, Any]]]] = {
    "Initial weights, 8 ReLU layers": (
        {"hidden_layer_sizes": (64,) * 8},
        {"small Gaussian": {"init": "gaussian"}, "He": {"init": "he"}},
    ),
    "BatchNorm at a rate of 0.5": (
        {"learning_rate_init": 0.5},
        {"without": {}, "BatchNorm": {"batch_norm": True}},
    ),
    "BatchNorm with 4 sigmoid layers": (
        {"hidden_layer_sizes": (64,) * 4, "activation": "logistic"},
        {"without": {}, "BatchNorm": {"batch_norm": True}},
    ),
    "Dropout, on 2,000 rows": (
        {
            "hidden_layer_sizes": (256, 256),
            "max_iter": 150,
            "learning_rate_init": 0.03,
            "rows": 2000,
        },
        {"without": {}, "dropout 0.5": {"dropout": 0.5}},
    ),
    "Momentum": (
        {},
        {
            "plain SGD": {"momentum": 0.0},
            "plain SGD, rate 0.1": {"momentum": 0.0, "learning_rate_init": 0.1},
            "momentum": {"nesterovs_momentum": False},
            "Nesterov": {},
        },
    ),
    "Whitening": (
        {},
        {
            "raw pixels": {},
            "64 components": {"preprocess": PCA(64, whiten=True)},
            "all components": {"preprocess": PCA(whiten=True)},
        },
    ),
}


def run(seed: int, rows: int = ROWS, **settings: Any) -> tuple[list[float], float, float]:
    """The test loss after each epoch, and the final training and test accuracy."""
    X, X_test, y, y_test = load_fashion_mnist()
    rate = settings["learning_rate_init"]
    # Every arm runs all its epochs, at a constant rate.
    model = MLPClassifier(**settings, n_iter_no_change=np.inf, random_state=seed)
    try:
        model.fit(X[:rows], y[:rows], X_val=X_test, y_val=y_test)
    except ValueError as error:
        print(f"Seed {seed} at rate {rate}: {error}", file=sys.stderr)
        return [np.nan] * settings["max_iter"], np.nan, np.nan
    scores = model.score(X[:rows], y[:rows]), model.score(X_test, y_test)
    return model.validation_loss_curve_, *scores


def main(plot_path: str = "ablation.png") -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    figure, panels = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
    print("| Study | Arm | Training accuracy | Test accuracy | Test loss |\n|---|---|---|---|---|")
    for axes, (study, (shared, arms)) in zip(panels.flat, STUDIES.items(), strict=True):
        for arm, own in arms.items():
            runs = [run(seed, **COMMON | shared | own) for seed in range(SEEDS)]
            curves, training, test = (np.array(column) for column in zip(*runs, strict=True))
            print(
                f"| {study} | {arm} | {training.mean():.3f} | {test.mean():.3f} ± {test.std():.3f} "
                f"| {curves[:, -1].mean():.3f} |"
            )
            epochs = np.arange(1, curves.shape[1] + 1)
            axes.plot(epochs, curves.mean(axis=0), label=arm)
            axes.fill_between(epochs, curves.min(axis=0), curves.max(axis=0), alpha=0.25)
        axes.set(title=study, xlabel="Epoch", ylabel="Test loss")
        axes.legend()
    figure.savefig(plot_path, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
