"""Changes a trial that passed in one dimension."""

from __future__ import annotations

from collections.abc import Callable

from validator.fuzz.search.ground import Ground
from validator.model.trial import Pattern, Step, Trial, Values

_PATTERNS: tuple[Pattern, ...] = (
    *("drawn", "signed", "signed", "negative", "positive", "constant", "ties", "sparse", "skewed", "ascending"),
    *("descending", "hard-row", "alike", "periodic", "striped", "clustered", "bunched", "outliers", "halves"),
)
# A scale or an offset would spoil these.
_AS_THEY_ARE: tuple[Pattern, ...] = ("around", "integers", "padding", "edges", "rescaled")
# The others may leave a row with hardly any spread, and an offset would then be far over ten times that.
_KEEP_THEIR_SPREAD: tuple[Pattern, ...] = ("drawn", "signed", "negative", "positive", "alike", "striped", "clustered")
_LARGEST_SCALE: dict[Pattern, float] = {"outliers": 10, "halves": 64, "skewed": 100}  # these stretch values themselves


class Mutator:
    def __init__(self, ground: Ground) -> None:
        self.ground = ground
        self.lab = lab = ground.lab
        self.draw = ground.draw
        self._queues = ground.sizes.queues()
        has_axes = bool(lab.space.axes)
        # These keep the trace, so they cost a tenth of the others.
        self._cheap: list[Callable[[Trial], Trial]] = [self._pattern, self._pattern, self._scale, self._offset]
        self._cheap += [self._passed_shape, self._passed_shape, self._seed]
        self._cheap += [self._one_input] * (ground.inputs > 1)
        self._expensive: list[Callable[[Trial], Trial]] = []
        self._expensive += [self._new_shape] * 3 * has_axes
        self._expensive += [self._after_another] * has_axes
        self._expensive += [self._argument] * bool(ground.reals)
        self._expensive += [self._weights] * bool(ground.weights)
        self._expensive += [self._tuning] * 2 * (ground.tunings > 1)
        self._expensive += [self._layout] * 2 * bool(lab.task.declared.layouts)
        self._expensive += [self._backward] * 2 * lab.known.claims_gradients

    def mutated(self, trial: Trial, *, expensive: bool) -> Trial:
        """If `expensive`, its host code has to run again."""
        trial = trial.but(steps=[])
        for _ in range(self.draw.choice((1, 2, 3))):
            trial = self.draw.choice(self._cheap)(trial)
        return self.draw.choice(self._expensive)(trial) if expensive and self._expensive else trial

    def _with_values(self, trial: Trial, **changes: object) -> Trial:
        values = trial.values or Values()
        if values.pattern in _AS_THEY_ARE and "pattern" not in changes:
            return trial
        values = values.model_copy(update=changes)
        scale = min(values.scale, _LARGEST_SCALE.get(values.pattern, values.scale))
        offset = values.offset if values.pattern in _KEEP_THEIR_SPREAD else 0.0
        return trial.but(values=values.model_copy(update={"scale": scale, "offset": offset}))

    def _pattern(self, trial: Trial) -> Trial:
        pattern = self.draw.choice(_PATTERNS)
        period = self.draw.choice(self.ground.periods) if pattern in ("periodic", "striped") else 0
        return self._with_values(trial, pattern=pattern, period=period, at=0.0, along=-1)

    def _scale(self, trial: Trial) -> Trial:
        return self._with_values(trial, scale=self.ground.scale(0.001, 1000))

    def _offset(self, trial: Trial) -> Trial:
        return self._with_values(trial, offset=round(self.draw.uniform(-10, 10), 1))

    def _one_input(self, trial: Trial) -> Trial:
        return self._with_values(trial, only=self.draw.choice([None, *range(self.ground.inputs)]))

    def _seed(self, trial: Trial) -> Trial:
        return trial.but(seed=self.draw.randrange(2**30))

    def _resized(self, trial: Trial, sizes: dict[str, int]) -> Trial:
        weights = trial.redrawn if sizes == trial.sizes else []
        return trial.but(sizes=sizes, instructions=self.lab.at(sizes).instructions, redrawn=weights)

    def _passed_shape(self, trial: Trial) -> Trial:
        """Of two, the cheaper."""
        shapes = self.ground.passed or [trial.sizes]
        sizes = shapes[min(self.draw.randrange(len(shapes)) for _ in range(2))]
        return self.lab.at(sizes, values=trial.values, seed=trial.seed, target=trial.target)

    def _new_shape(self, trial: Trial) -> Trial:
        draws = self.ground.sizes
        is_aimed = self.draw.random() < 0.6
        return self._resized(trial, draws.aimed(self._queues, self.draw.randrange(60)) if is_aimed else draws.drawn())

    def _after_another(self, trial: Trial) -> Trial:
        """One model takes both, so they must agree on all that it is built from."""
        outline = self.lab.task.outline
        own = outline(trial.sizes)
        for sizes in self.draw.sample(self.ground.passed, len(self.ground.passed)):
            if own and own.builds_same_model(outline(sizes)):
                before = Step(sizes=sizes, values=Values(pattern="signed", scale=self.ground.scale(0.1, 10)))
                instructions = 10 * max(trial.instructions, self.lab.at(sizes).instructions)
                return trial.but(steps=[before, Step()], extent="whole", instructions=instructions, redrawn=[])
        return trial

    def _argument(self, trial: Trial) -> Trial:
        real = self.draw.choice(self.ground.reals)
        return trial.but(constants={real.name: float(f"{self.draw.uniform(real.low, real.high):.6g}")})

    def _weights(self, trial: Trial) -> Trial:
        return self.lab.at(self.lab.base, values=trial.values, redrawn=self.ground.weights, redrawn_as="free")

    def _tuning(self, trial: Trial) -> Trial:
        return trial.but(tuning=self.draw.randrange(self.ground.tunings))

    def _layout(self, trial: Trial) -> Trial:
        return trial.but(layout=self.draw.choice(self.lab.task.declared.layouts))

    def _backward(self, trial: Trial) -> Trial:
        return self.lab.with_gradients(trial)
