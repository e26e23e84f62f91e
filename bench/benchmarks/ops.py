"""The kernels, in cache and beyond it."""

import numpy as np

from fastnn import ops

from .data import gaussian


class Kernels:
    param_names = ("shape",)
    params = ([(32, 64), (1003, 77), (4096, 1024)],)

    def setup(self, shape):
        self.x, self.dy = gaussian(2, *shape)
        self.gamma, self.beta = gaussian(2, shape[1])
        self.m, self.v = np.ones((2, *shape), np.float32)
        self.norm_cache = ops.batch_norm_forward(self.x, self.gamma, self.beta)[1]
        self.dropout_cache = ops.dropout_forward(self.x, 0.2, seed=0)[1]

    def time_batch_norm_forward(self, shape):
        ops.batch_norm_forward(self.x, self.gamma, self.beta)

    def time_batch_norm_backward(self, shape):
        ops.batch_norm_backward(self.dy, self.norm_cache)

    def time_dropout_forward(self, shape):
        ops.dropout_forward(self.x, 0.2, seed=0)

    def time_dropout_backward(self, shape):
        ops.dropout_backward(self.dy, self.dropout_cache)

    def time_momentum_step(self, shape):
        ops.sgd_momentum_step(self.x, self.dy, self.m, lr=1e-3, l2=1e-4)

    def time_adam_step(self, shape):
        ops.adam_step(self.x, self.dy, self.m, self.v, step=10, l2=1e-4)

    def peakmem_batch_norm(self, shape):
        _, cache = ops.batch_norm_forward(self.x, self.gamma, self.beta)
        ops.batch_norm_backward(self.dy, cache)

    def peakmem_dropout(self, shape):
        _, cache = ops.dropout_forward(self.x, 0.2, seed=0)
        ops.dropout_backward(self.dy, cache)


def timeraw_import():
    return "import fastnn.ops", "import numpy"
