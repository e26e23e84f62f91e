"""What augmentation gains when there are only 200 labelled digits, with and without whitening."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastnn import PCA, MLPClassifier
from fastnn.augment import Compose, GaussianNoise, Shift, Zoom

SPLITS = 10
AUGMENT = Compose([Shift(x=(-1, 1), y=(-1, 1), p=0.3), Zoom((0.9, 1.1), p=0.5), GaussianNoise(0.1)])


def accuracy(seed: int, **options: object) -> float:
    digits = load_digits()
    X_train, X_test, y_train, y_test = train_test_split(
        digits.images / 16, digits.target, train_size=200, stratify=digits.target, random_state=seed
    )
    model = MLPClassifier(
        (256,), learning_rate="cosine", learning_rate_init=0.003, batch_size=50, max_iter=400
    )
    model.set_params(random_state=seed, **options)
    return model.fit(X_train, y_train).score(X_test, y_test)


def main() -> None:
    print("| Input | Plain | Augmented | Gain |\n|---|---|---|---|")
    for name, preprocess in {
        "Pixels": None,
        "32 whitened components": PCA(32, whiten=True),
    }.items():
        plain, augmented = (
            np.array([accuracy(s, augment=augment, preprocess=preprocess) for s in range(SPLITS)])
            for augment in (None, AUGMENT)
        )
        gain = augmented - plain
        print(
            f"| {name} | {plain.mean():.3f} | {augmented.mean():.3f} "
            f"| {gain.mean():+.3f} ± {gain.std(ddof=1) / SPLITS**0.5:.3f} |"
        )


if __name__ == "__main__":
    main()
