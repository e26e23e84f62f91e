"""Whiten Fashion-MNIST and train a network on it: `python -m examples.fashion_mnist`."""

import time

from sklearn.pipeline import Pipeline, make_pipeline

from examples.fashion_data import load_fashion_mnist
from fastnn import PCA, MLPClassifier


def make_model() -> Pipeline:
    return make_pipeline(
        PCA(128, whiten=True),
        MLPClassifier(
            (256, 128),
            batch_norm=True,
            dropout=0.2,
            solver="sgd",
            learning_rate="cosine",
            learning_rate_init=0.1,
            alpha=0.0128,  # divided by the batch size, as in scikit-learn: an L2 of 1e-4
            batch_size=128,
            max_iter=20,
            random_state=0,
        ),
    )


def main() -> None:
    X_train, X_test, y_train, y_test = load_fashion_mnist()
    model = make_model().set_params(mlpclassifier__progress=True)
    start = time.perf_counter()
    model.fit(X_train, y_train)
    print(f"Trained on {len(X_train):,} images in {time.perf_counter() - start:.2f} s")
    print(f"Test accuracy: {model.score(X_test, y_test):.4f}")


if __name__ == "__main__":
    main()
