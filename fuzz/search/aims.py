"""The trials that the search begins with. Each group has an allowance of its own, and its likeliest come first."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from validator.fuzz.search.ground import Ground
from validator.model.trial import Trial, Values
from validator.tasks.shrink import Sizes

Aims = Callable[[Ground], Iterator[Trial]]
_CHANGED_ALONE = 6  # inputs
_TILES = 3
_PRICE_LIMIT = 3.0  # effort, for one trial at the measured size


def _at(ground: Ground, sizes: Sizes, **recipe: object) -> Trial:
    return ground.lab.at(sizes, values=Values.model_validate(recipe))


def magnitudes(ground: Ground) -> Iterator[Trial]:
    """Overflow, underflow, a wrong start for a maximum, and ties."""
    near, cheap, ragged, scale = ground.near, ground.cheap, ground.ragged, ground.scale
    yield _at(ground, ragged, pattern="negative", offset=-10, scale=1000)
    yield _at(ground, near, pattern="signed", scale=scale(30, 60))
    for long in ground.long:  # a maximum of only the first tile
        yield _at(ground, long, pattern="signed", scale=scale(500, 1000))
    yield _at(ground, near, pattern="ties")
    yield _at(ground, cheap, pattern="zeros")
    yield _at(ground, ragged, pattern="constant")
    yield _at(ground, near, pattern="hard-row", scale=scale(100, 300))
    yield _at(ground, ragged, offset=10)
    yield _at(ground, cheap, pattern="sparse")
    yield _at(ground, ragged, pattern="signed", scale=scale(4, 8))
    yield _at(ground, cheap, pattern="constant", scale=0.001)
    yield _at(ground, cheap, pattern="negative", scale=0.001)  # where a maximum is the value nearest to zero
    yield _at(ground, ragged, pattern="skewed")
    yield _at(ground, near, pattern="ascending", scale=scale(10, 30))
    yield _at(ground, ragged, pattern="positive", offset=10, scale=1000)
    for long in ground.long:  # its other axes are too short for a reduction to hide one value
        yield _at(ground, long, scale=0.001)
    if ground.inputs > 1:
        yield _at(ground, cheap, pattern="alike")
        for only in range(min(ground.inputs, _CHANGED_ALONE)):
            yield _at(ground, cheap, pattern="signed", scale=scale(100, 300), only=only)
            yield _at(ground, cheap, scale=scale(0.001, 0.0015), only=only)  # two small factors hide each other


def at_the_measured_size(ground: Ground) -> Iterator[Trial]:
    nearest = ground.lab.nearest.trial.sizes
    if nearest != ground.near and ground.lab.price(nearest) < _PRICE_LIMIT:
        yield _at(ground, nearest, pattern="signed", scale=ground.scale(30, 60))


def comparisons(ground: Ground) -> Iterator[Trial]:
    """Both outcomes of each comparison on data: at its constant, and at every scale for a value that is derived."""
    cheap = ground.cheap
    for threshold in ground.thresholds:
        yield _at(ground, cheap, pattern="around", at=threshold)
    for step in (1, 0.25, 2**-4, 2**-7):
        yield _at(ground, cheap, pattern="halves", scale=step)
    for step in (abs(real.measured) for real in ground.reals if 0.001 <= abs(real.measured) <= 50):
        yield _at(ground, cheap, pattern="halves", scale=step)
    for low in (0.003, 0.01, 0.03, 0.1, 2, 8, 100):
        yield _at(ground, cheap, pattern="signed", scale=ground.scale(low, 2 * low))
    for factor in (0.01, 100):
        yield _at(ground, cheap, pattern="rescaled", scale=factor)
    for offset in (-10, 3, -3):
        yield _at(ground, cheap, offset=offset)
    for only in range(min(ground.inputs, _CHANGED_ALONE)) if ground.inputs > 1 else ():
        yield _at(ground, cheap, pattern="zeros", only=only)
        yield _at(ground, cheap, pattern="negative", offset=-1, scale=ground.scale(3, 10), only=only)


def places(ground: Ground) -> Iterator[Trial]:
    """Fixed capacities: extremes that share a lane or a block, and values that share a bucket."""
    rank = max(map(len, ground.lab.task.measured.inputs), default=1)
    for sizes in (ground.near, *ground.long):
        yield _at(ground, sizes, pattern="bunched")
        yield _at(ground, sizes, pattern="clustered")
        for period in ground.periods[: None if sizes is ground.near else 2]:
            yield _at(ground, sizes, pattern="striped", period=period)
        yield _at(ground, sizes, pattern="outliers")
        if sizes is ground.near:
            yield from (_at(ground, sizes, pattern="periodic", period=period) for period in ground.periods)
            yield _at(ground, sizes, pattern="descending", scale=ground.scale(10, 30))
    for along in range(min(rank, 3) - 1):
        yield _at(ground, ground.near, pattern="clustered", along=along)
        yield from (_at(ground, ground.near, pattern="striped", period=n, along=along) for n in ground.periods[:2])


def integers(ground: Ground) -> Iterator[Trial]:
    if ground.inputs > 1:  # a mask may be one of floats
        yield from (_at(ground, sizes, pattern="padding") for sizes in (ground.near, ground.ragged))
    if not ground.has_integers:
        return
    for only in range(min(ground.inputs, _CHANGED_ALONE)) if ground.inputs > 1 else ():
        yield _at(ground, ground.cheap, pattern="integers", scale=ground.scale(10, 1000), only=only)
    for sizes in (ground.near, ground.ragged, *ground.long):
        yield _at(ground, sizes, pattern="integers", scale=1000)
        yield _at(ground, sizes, pattern="edges")


def arguments(ground: Ground) -> Iterator[Trial]:
    """Each real one at no round number, and at both ends of its range. An epsilon matters only beside small values."""
    order = sorted(ground.reals, key=lambda real: real.measured)
    for ends in ([real.high for real in order], [real.low for real in order]) if len(order) > 1 else ():
        if ends == sorted(ends):  # all together, since only a product of them may reach a limit
            yield ground.lab.at(ground.cheap, constants={real.name: end for real, end in zip(order, ends, strict=True)})
    for real in ground.reals:
        awkward = real.low + (real.high - real.low) * ground.draw.uniform(0.02, 0.2)
        yield ground.lab.at(ground.ragged, constants={real.name: float(f"{awkward:.6g}")})
        for value in [end for end in (real.high, real.low) if end != real.measured]:
            usual = ground.lab.at(ground.near if ground.lab.price(ground.near) < 0.1 else ground.cheap)
            for values in (None, *(Values(pattern="signed", scale=scale) for scale in (0.003, 5, 50, 500))):
                yield usual.but(constants={real.name: value}, values=values)


def weights(ground: Ground) -> Iterator[Trial]:
    if ground.weights:
        trained = ground.lab.at(ground.cheap, redrawn=ground.weights, redrawn_as="free")
        yield from (trained, trained.but(values=Values(pattern="signed", scale=3)))
        yield from (trained.but(redrawn_as=how) for how in ("pruned", "negative"))


def tunings(ground: Ground) -> Iterator[Trial]:
    """A shape that suits one configuration's tile is ragged for another's."""
    lab = ground.lab
    others = [tuning for tuning in range(ground.tunings) if tuning != lab.nearest.trial.tuning]
    tiles = sorted(n for n in ground.literals if n >= 16 and n.bit_count() == 1)
    for tuning in others:
        for values in (Values(pattern="signed", scale=3), Values(pattern="signed", scale=300), Values(pattern="ties")):
            yield lab.at(ground.near, tuning=tuning, values=values)
    for tile in tiles[:_TILES] if others and lab.configurations.sizes_axes else ():
        sizes = ground.sizes.odd_multiples(tile)
        yield from (lab.at(sizes, tuning=tuning) for tuning in others)
    for tuning in others:
        yield _at(ground, ground.ragged, pattern="negative", offset=-1, scale=100).but(tuning=tuning)
        for long in ground.long:  # where the last elements are the largest, none can be dropped unseen
            yield lab.at(long, tuning=tuning)
            yield lab.at(long, tuning=tuning, values=Values(pattern="ascending", offset=3))


ALLOWANCES: dict[Aims, float] = {
    magnitudes: 3.0,
    integers: 1.0,
    arguments: 2.0,
    comparisons: 1.0,
    places: 1.5,
    weights: 0.5,
    tunings: 3.0,
    at_the_measured_size: _PRICE_LIMIT,
}
