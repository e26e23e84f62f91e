"""Scenarios for ops, init and augment."""

import augment_reference as twins
import numpy as np
import reference

from fastnn import augment, init, ops
from fuzz.case import NOT_AMOUNTS, NOT_NUMBERS, assert_close, load


def rounded(array):
    return array.astype(np.float32).astype(float)


def batch_norm(case):
    rows, width = case.size(2, 140), case.size()
    x, dy = case.numbers(rows, width, digits=30), case.numbers(rows, width)
    gamma, beta = case.floats(2, width)
    running = {"running_mean": np.zeros(width, "f4"), "running_var": np.ones(width, "f4")}
    exact, forward = rounded(x), ops.batch_norm_forward
    options = running if abs(exact).max() < 1e15 else {}
    y, cache = case.valid(forward, case.held(x), case.held(gamma), beta, **options, momentum=1)
    assert_close(y, reference.batch_norm(exact, gamma, beta), 1e-4)
    out = case.pick(None, y)
    gradients = case.valid(ops.batch_norm_backward, case.held(dy), cache, out=out)
    expected = reference.batch_norm_backward(rounded(dy), exact, gamma)
    gain = abs(gamma) / np.sqrt(exact.var(axis=0) + 1e-5)
    for got, want, scale in zip(gradients, expected, (gain, rows, rows), strict=True):
        assert_close(got, want, 1e-4 * scale + 1e-44)
    mean, variance = running.values()
    if options:
        assert_close(mean, exact.mean(axis=0), 1e-6 * abs(exact).max())
        assert_close(variance, exact.var(axis=0, ddof=1), 1e-5 * variance + 1e-37)
        y, _ = case.valid(forward, case.held(x), gamma, beta, training=False, **running)
        assert_close(y, reference.batch_norm(exact, gamma, beta, mean, variance), 1e-4)

    case.invalid(forward, x, *case.random.sample([gamma, case.misshapen(beta)], 2), **running)
    case.invalid(forward, case.pick(x[:1], x[:0], x[0]), gamma, beta, **running)
    case.invalid(forward, x, gamma, beta, **running, out=case.unwritable(y))
    name = case.pick("momentum", "eps", "training")
    case.invalid(forward, x, gamma, beta, **running, **{name: case.pick(*NOT_AMOUNTS)})
    case.invalid(forward, x, gamma, beta, **running | {"running_var": case.unwritable(mean)})
    case.invalid(ops.batch_norm_backward, case.misshapen(dy), cache)
    case.damaged(ops.batch_norm_backward, dy, damaged_cache(case, cache))


def damaged_cache(case, cache):
    name = case.pick(*cache._fields)
    return cache._replace(**{name: case.damage(getattr(cache, name))})


def dropout(case):
    shape = case.pick((), (case.size(0, 300),), (case.size(), case.size()), (2, case.size(), 3))
    x, p = case.numbers(*shape, digits=30), case.pick(0, 1, 0.5, 0.999 * case.random.random())
    seed = case.random.getrandbits(case.pick(4, 80))
    y, cache = case.valid(ops.dropout_forward, case.held(x), p, seed=seed)
    mask = np.ones(shape, np.float32)
    case.valid(ops.dropout_backward, mask, cache, out=mask, writes=True)
    assert_close(mask, (mask != 0) / (1 - p or 1), 1e-4 * mask)
    assert abs(np.count_nonzero(mask) - (1 - p) * mask.size) <= 3.5 * mask.size**0.5
    assert_close(y, rounded(x) * mask, 1e-6 * abs(y) + 1e-44)
    assert_close(case.valid(ops.dropout_backward, case.held(x), cache), y, 0)
    assert_close(case.valid(ops.dropout_forward, case.held(x), p, training=False)[0], rounded(x), 0)

    case.invalid(ops.dropout_forward, x, case.pick(1.5, None, *NOT_AMOUNTS), out=y)
    case.invalid(ops.dropout_forward, x, p, seed=case.pick(0.5, *NOT_AMOUNTS))
    case.invalid(ops.dropout_forward, x, p, out=case.unwritable(y))
    case.invalid(ops.dropout_backward, np.ones(x.size + 1), case.pick(cache, None, tuple(cache)))
    case.damaged(ops.dropout_backward, x, damaged_cache(case, cache))


def optimizer_steps(case):
    shape = case.pick((case.size(1, 300),), (case.size(), case.size()))
    w, m, v = case.floats(3, *shape).copy()
    options = {"lr": case.pick(0, 1e-3, 1), "l2": case.pick(0, 0.1)}
    if case.chance():
        step, twin, state = ops.sgd_momentum_step, reference.momentum_step, [m]
        options |= {"momentum": case.pick(0, 0.9, 1), "nesterov": case.chance()}
    else:
        step, twin, state = ops.adam_step, reference.adam_step, [m, v * v + 1]
        options |= {"step": case.pick(1, 2, 1000, 2**40), "beta_1": case.pick(0, 0.9)}
        options |= {"beta_2": case.pick(0.5, 0.999), "eps": case.pick(1e-8, 1)}
    for _ in range(3):
        grad = case.numbers(*shape, digits=10)
        expected = twin(w, rounded(grad), *state, **options)
        scale = 1 + abs(rounded(grad)) + abs(w) + abs(m)
        case.valid(step, w, case.held(grad), *state, **options, writes=True)
        for got, want in zip((w, *state), expected, strict=True):
            assert_close(got, want, 1e-5 * (scale + abs(want)))

    case.invalid(step, case.unwritable(w), grad, *state, **options)
    case.invalid(step, w, case.misshapen(grad), *state, **options)
    case.invalid(step, w, grad, *state[:-1], case.pick(w, case.unwritable(w)), **options)
    case.invalid(step, w, grad, *state, **options | {case.pick(*options): case.pick(*NOT_AMOUNTS)})


def initializers(case):
    rows, units, seed = case.size(), case.size(1, 20), case.size()
    variances = {"gaussian": 1e-4, "lecun": 1 / rows, "he": 2 / rows, "xavier": 2 / (rows + units)}
    name = case.pick(*init.__all__)
    function = getattr(init, name)
    weights = case.valid(function, rows, units, seed=seed)
    assert weights.shape == (rows, units) and weights.dtype == np.float32
    assert_close(case.valid(function, np.int16(rows), units, seed=seed), weights, 0)
    if name == "sparse":
        assert (np.count_nonzero(weights, axis=0) == min(rows, 10)).all()
    else:
        assert_close(np.mean(weights**2) / variances[name], 1, 12 / weights.size**0.5)
    case.invalid(function, *case.random.sample([rows, case.pick(0, 2.5, 2**62, *NOT_AMOUNTS)], 2))
    case.invalid(function, rows, units, seed=case.pick(*NOT_AMOUNTS))


def some_images(case, channels=((), (1,), (2,), (3,), (4,))):
    shape = (case.size(1, 3), case.size(1, 20), case.size(1, 40), *case.pick(*channels))
    dtype = case.pick("u1", "u1", "f4", "f4", "f8", "f2")
    return twins.random_images(twins.with_clear_layout(shape), dtype, case.rng)


def assert_image(result, expected):
    assert result.dtype in (np.uint8, np.float32) and result.min() >= 0
    assert result.dtype == np.uint8 or result.max() <= 1
    assert_close(twins.unit(result), expected, 2e-5 + (result.dtype == np.uint8) * 0.5 / 255)


def fixed_transforms(case):
    images, border = some_images(case), case.pick(*twins.BORDERS)
    unit, kind = twins.unit(images), case.random.randrange(6)
    first, second = case.random.uniform(0.2, 3), case.random.uniform(0, 2)
    if kind == 0:
        x, y = case.size(0, 45) * case.pick(1, -1), case.size(0, 25) * case.pick(1, -1)
        transform, expected = (
            augment.Shift(x=x, y=y, border=border),
            twins.shift(unit, x, y, border),
        )
    elif kind == 1:
        transform, expected = augment.Zoom(first, border), twins.zoom(unit, first, border)
    elif kind == 2:
        transform, expected = augment.GaussianBlur(first, border), twins.blur(unit, first, border)
    elif kind == 3 and images.shape[3:] in ((), (1,), (3,)):
        transform, expected = augment.ColorJitter(first, second), twins.jitter(unit, first, second)
    elif kind == 4:
        assert_image(case.valid(augment.pyramid, case.held(images), 2)[1], twins.halve(unit))
        case.invalid(augment.pyramid, images, case.pick(0, 33, *NOT_AMOUNTS))
        return
    else:
        axis = case.pick(1, 2)
        transform = augment.Flip(("vertical", "horizontal")[axis - 1], p=1)
        expected = np.flip(unit, axis)
    for _ in range(3):
        assert_image(case.valid(transform, case.held(images)), expected)
    case.invalid(transform, bad_images(case, images))


def bad_images(case, images):
    if case.chance():
        return case.pick(images[0, 0], images[:, :0], images[..., None, None], images.astype("i2"))
    bad = twins.unit(images).astype(case.pick("f2", "f4", "f8"))
    bad.flat[case.random.randrange(bad.size)] = case.pick(np.nan, np.inf, -0.01, 1.01)
    return case.held(bad)


def some_transform(case):
    """One that keeps the size of images with 1 or 3 channels."""
    border, p, reach = case.pick(*twins.BORDERS), case.pick(1, 1, 0.5, 0), case.pick(3, 2**31 - 1)
    return case.pick(
        lambda: augment.Shift(x=(-reach, reach), y=(-2, reach), border=border, p=p),
        lambda: augment.Flip(case.pick("horizontal", "vertical"), p),
        lambda: augment.Zoom((case.pick(0.05, 0.7), case.pick(1.3, 1000)), border, p),
        lambda: augment.GaussianBlur((0, case.pick(1e-30, 2, 9)), border, p),
        lambda: augment.GaussianNoise((0, 1), p),
        lambda: augment.SaltAndPepper((0, 1), p),
        lambda: augment.ColorJitter((0, 2), (0, case.pick(2, 1000)), p),
        lambda: augment.Compose([some_transform(case) for _ in range(case.size(0, 3))], p),
    )()


def random_transforms(case):
    images, transform = some_images(case, ((), (1,), (3,))), some_transform(case)
    shape = images.shape
    if case.chance(0.3):
        padding = case.size(0, 20)
        size = [case.size(1, length + 2 * padding) for length in shape[1:3]]
        crop = augment.RandomCrop(*size, padding, case.pick(*twins.BORDERS), case.pick(1, 0.5))
        transform = augment.Compose(case.random.sample([transform, crop], 2))
        shape = (shape[0], *size, *shape[3:])
    seed = case.size()
    result = case.valid(transform, images, seed)
    assert_image(result, twins.unit(result).reshape(shape))
    for _ in range(3):  # a draw depends on the seed and the image's place alone
        count = case.size(1, len(images))
        assert_close(case.valid(transform, case.held(images[:count]), seed), result[:count], 0)
    case.invalid(transform, bad_images(case, images), seed)
    case.invalid(transform, images, case.pick(*NOT_AMOUNTS))
    case.invalid(transform.set_params, **{case.pick(*transform._rules): case.pick(*NOT_NUMBERS)})
    state = case.damage(transform.__getstate__())
    if loaded := case.damaged(load, type(transform), state):
        case.damaged(loaded, images, seed)
