"""An autoencoder whose features are then fine-tuned on few labels: python -m examples.autoencoder

The data is scikit-learn's digits (Alpaydin and Kaynak).
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fastnn import MLPClassifier, MLPRegressor

SHARED = {"activation": "tanh", "learning_rate": "cosine", "learning_rate_init": 0.01}


def main() -> None:
    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, random_state=0)
    few, _, labels, _ = train_test_split(X, y, train_size=50, stratify=y, random_state=0)
    alone = MLPClassifier((128, 12), input_dropout=0.2, random_state=0, **SHARED)

    auto = MLPRegressor(hidden_layer_sizes=(128, 12, 128), input_dropout=0.3, **SHARED)
    codes = auto.set_params(random_state=0).fit(X, X).hidden_activations(few, layer=1)
    head = MLPClassifier((), random_state=0, **SHARED).fit(codes, labels)
    coefs, intercepts = auto.coefs_[:2] + head.coefs_, auto.intercepts_[:2] + head.intercepts_
    model = MLPClassifier.from_weights(coefs, intercepts, classes=range(10), **alone.get_params())
    model.set_params(warm_start=True, frozen_layers=1, learning_rate_init=1e-3).fit(few, labels)

    on_codes = head.score(auto.hidden_activations(X_test, layer=1), y_test)
    print(f"Accuracy from 50 labels alone: {alone.fit(few, labels).score(X_test, y_test):.2f}")
    print(f"On the autoencoder's codes: {on_codes:.2f}")
    print(f"After fine-tuning: {model.score(X_test, y_test):.2f}")


if __name__ == "__main__":
    main()
