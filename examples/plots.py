"""Draw the pictures in docs/plotting.md. In the project's root: python -m examples.plots"""

from examples.fashion_mnist import load_fashion_mnist
from fastnn import PCA, MLPClassifier, plot
from fastnn.augment import Compose, Flip, GaussianNoise, Shift, Zoom


def main() -> None:
    X, X_val, y, y_val = load_fashion_mnist()
    X, y = X[:10_000], y[:10_000]
    model = MLPClassifier(
        preprocess=PCA(0.9, whiten=True),
        learning_rate="cosine",
        learning_rate_init=0.01,
        max_iter=25,
        early_stopping=True,
        n_iter_no_change=25,
        random_state=0,
    ).fit(X, y, X_val=X_val, y_val=y_val)
    transform = Compose([Flip(), Zoom(), Shift(x=(-3, 3), y=(-3, 3)), GaussianNoise(p=0.3)])
    pictures = {
        "learning_curve": plot.learning_curve(model),
        "explained_variance": plot.explained_variance(model),
        "components": plot.components(model),
        "augmentations": plot.augmentations(transform, X.reshape(-1, 28, 28), seed=0),
    }
    for name, ax in pictures.items():
        ax.figure.savefig(f"docs/images/plot_{name}.png", dpi=80)


if __name__ == "__main__":
    main()
