"""Training and prediction in PyTorch: a fused optimiser, and batches indexed from one tensor."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import nn

from bench.compare.recipe import MOMENTUM, Recipe


def network(recipe: Recipe) -> nn.Sequential:
    torch.manual_seed(0)
    model = nn.Sequential()
    for fan_in, fan_out in recipe.shapes[:-1]:
        model.append(nn.Linear(fan_in, fan_out, bias=not recipe.batch_norm))
        if recipe.batch_norm:
            model.append(nn.BatchNorm1d(fan_out))
        model.append(nn.ReLU(inplace=True) if recipe.activation == "relu" else nn.Tanh())
        if recipe.dropout:
            model.append(nn.Dropout(recipe.dropout))
    return model.append(nn.Linear(*recipe.shapes[-1]))


def trainer(
    recipe: Recipe, *, compiled: bool = False
) -> Callable[[np.ndarray, np.ndarray, Iterable[float]], nn.Module]:
    """A call that trains a network from its first weights, for one epoch at each given rate."""
    model = network(recipe)
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    def loss(x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(model(x), labels)

    if compiled:
        torch.compiler.reset()  # or earlier networks would use up its allowance of recompilations
        loss = torch.compile(loss, dynamic=False)

    def train(X: np.ndarray, y: np.ndarray, rates: Iterable[float]) -> nn.Module:
        model.train().load_state_dict(start)
        shared = {"params": model.parameters(), "weight_decay": recipe.l2, "fused": True}
        if recipe.solver == "adam":
            optimiser = torch.optim.Adam(**shared)
        else:
            optimiser = torch.optim.SGD(**shared, momentum=MOMENTUM, nesterov=True)
        inputs, labels = torch.from_numpy(X), torch.from_numpy(y)
        used = len(X) - len(X) % recipe.batch_size  # a short batch would be compiled anew
        for rate in rates:
            optimiser.param_groups[0]["lr"] = rate
            for rows in torch.randperm(len(X))[:used].split(recipe.batch_size):
                optimiser.zero_grad()
                loss(inputs.index_select(0, rows), labels.index_select(0, rows)).backward()
                optimiser.step()
        return model.eval()

    return train


def predictor(coefs: list[np.ndarray], intercepts: list[np.ndarray]) -> Callable:
    """The `predict_proba` of a ReLU network, free of modules' and autograd's overhead."""
    layers = [(torch.tensor(w), torch.tensor(b)) for w, b in zip(coefs, intercepts, strict=True)]

    def predict_proba(x: torch.Tensor) -> torch.Tensor:
        for w, b in layers[:-1]:
            x = torch.addmm(b, x, w).relu_()
        w, b = layers[-1]
        return torch.addmm(b, x, w).softmax(dim=1)

    return predict_proba
