"""Each plot, drawn and laid out."""

import numpy as np

from fastnn import PCA, plot
from fastnn.augment import Zoom

from .mlp import problem


class Plots:
    param_names = ("plot",)
    params = (plot.__all__,)

    def setup(self, name):
        from matplotlib.figure import Figure  # here, so that the other suites load without it

        self.new_figure = Figure
        model, X, y = problem("784-256-128-10", 500, preprocess=PCA(32), early_stopping=True)
        images = (X > 0).astype(np.float32).reshape(-1, 28, 28)
        self.arguments = (Zoom(), images) if name == "augmentations" else (model.fit(X, y),)

    def time_draw(self, name):
        ax = getattr(plot, name)(*self.arguments, ax=self.new_figure().subplots())
        ax.figure.draw_without_rendering()
