"""Past each limit comes a refusal with the size, in a process with little memory and CPU time."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from fastnn import PCA, ZCA, MLPRegressor, StandardScaler, augment, init, ops, tabular_pipeline

SIZE = r"MemoryError.*\d\.? [GTPE]iB"


def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)  # takes no memory


def thin(rows, columns):
    return sparse.eye_array(rows, columns, dtype=np.float32, format="csr")


def network(*hidden, X=None, **options):
    X = ones(4, 3) if X is None else X
    return MLPRegressor(hidden_layer_sizes=hidden, max_iter=1, **options).fit(X, ones(X.shape[0]))


def table_model(n_classes):
    rows = np.arange(2 * n_classes)
    return tabular_pipeline("classifier").fit(rows[:, None], rows % n_classes)


REQUESTS = {
    "weights": (lambda: network(10**5, 10**5), SIZE),
    "a layer past 64 bits": (lambda: network(10**30), SIZE),
    "a batch": (lambda: network(10**5, X=ones(10**5, 1), batch_size="full", batch_norm=True), SIZE),
    "the history of L-BFGS": (lambda: network(5000, 5000, solver="lbfgs"), SIZE),
    "natural gradient": (lambda: network(*[1024] * 90, solver="natural"), SIZE),
    "a table's classes": (lambda: table_model(20_000), r"MemoryError Calibrating 20,000 .* GiB"),
    "predictions": (lambda: network(2).predict(ones(10**11, 3)), SIZE),
    "sparse features": (lambda: network(1, X=thin(4, 2**31)), "2147483648.*limit is 2147483647"),
    "a scaler's columns": (lambda: StandardScaler(with_mean=False).fit(thin(4, 2**36)), SIZE),
    "a scaled table": (lambda: StandardScaler().fit(ones(4, 3)).transform(ones(10**11, 3)), SIZE),
    "all components": (lambda: PCA().fit(ones(10**5, 10**5)), SIZE),
    "whitening": (lambda: ZCA().fit(ones(10**5, 10**5)), SIZE),
    "a covariance": (lambda: PCA(1).fit(np.eye(3, 10**5)).get_covariance(), SIZE),
    "an image": (lambda: augment.Flip()(ones(1, 2**16, 2**15)), r"2\*\*31 - 1.*65536 x 32768"),
    "a stack": (lambda: augment.Flip()(ones(10**9, 32, 32)), SIZE),
    "dropout": (lambda: ops.dropout_forward(ones(10**11), 0.5), SIZE),
    "initial weights": (lambda: init.he(10**6, 10**6), SIZE),
}


@pytest.fixture(scope="module")
def refusals():
    output = subprocess.check_output([sys.executable, __file__], text=True)
    return dict(line.split(": ", 1) for line in output.splitlines())


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="AddressSanitizer reserves terabytes")
@pytest.mark.parametrize("name", REQUESTS)
def test_the_refusal_gives_the_size(name, refusals):
    assert re.search(REQUESTS[name][1], refusals[name])


if __name__ == "__main__":
    import resource

    network(200, 200, X=ones(400, 200))  # the threads' stacks are not what is to be capped
    with open("/proc/self/statm") as pages:
        room = int(pages.read().split()[0]) * resource.getpagesize() + 2**31
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    for name, (request, _) in REQUESTS.items():
        try:
            request()
            print(f"{name}: accepted")
        except (MemoryError, ValueError) as error:
            print(f"{name}: {type(error).__name__} {error}")
