"""Runs one decode step of a KernelBench-Hard mega-kernel task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from validator.device import compact
from validator.device.modes import unintercepted
from validator.model.compact import distinct_rows_for
from validator.tasks import foreign
from validator.tasks.formats.hard import CONTEXT
from validator.tasks.harnesses.base import Base

_samples: dict[str, dict[str, torch.Tensor]] = {}  # by the task's text, since each takes seconds to make


class Harness(Base):
    def __init__(
        self, sizes: dict[str, int], path: str, text: str, shape: dict[str, int], compared: Sequence[str]
    ) -> None:
        """`shape`: the measured one, for `build_config`. `compared`: the entries of the state that the task checks."""
        self._text, self._task = text, foreign.load(text, path)
        self._shape, self._context, self._compared = shape, sizes[CONTEXT], compared
        self._config = self._task.build_config(shape | sizes)

    def inputs(self) -> list[Any]:
        with foreign.unseeded():
            return [self._task.init_token(self._config, 0), self._task.init_state(self._config, self._context, 0)]

    def names(self) -> dict[str, Any]:
        return {"Model": self._model, "get_init_inputs": lambda: [self._config]}

    def _model(self, config: Any) -> torch.nn.Module:
        """The task draws and quantises billions of weights, so it does that only where they are all needed."""
        compared = self._compared

        class Model(self._task.Model):  # type: ignore[name-defined,misc]
            def forward(self, hidden: torch.Tensor, state: Any) -> list[torch.Tensor]:
                return foreign.one_step(self, compared, hidden, state)

        class Blank(Model):
            def reset_parameters(self) -> None:
                pass

        if torch.get_default_device().type == "meta":
            return Blank(config)
        with torch.device("meta"):
            model = Blank(config)
        layouts = model.state_dict()
        large = next((layout for layout in layouts.values() if distinct_rows_for(layout.shape)), None)
        if large is None or not compact.holder_of(_drawn_like(large)):
            return Model(config)
        sample = self._sample()
        model.load_state_dict({name: _resampled(sample[name], like) for name, like in layouts.items()}, assign=True)
        return model

    def _sample(self) -> dict[str, torch.Tensor]:
        """The task's own weights for its smallest model, such as one with a single expert."""
        if self._text not in _samples:
            with unintercepted(), torch.random.fork_rng(devices=[]):
                _samples[self._text] = self._task.Model(
                    self._task.build_config(dict.fromkeys(self._shape, 1))
                ).state_dict()
        return _samples[self._text]


def _drawn_like(layout: torch.Tensor) -> torch.Tensor:
    """In a compact trial, a large one repeats a few rows."""
    return torch.randint(2, layout.shape, dtype=layout.dtype)


def _resampled(sample: torch.Tensor, layout: torch.Tensor) -> torch.Tensor:
    """A weight whose elements are drawn from the sample's."""
    weight = _drawn_like(layout)
    with unintercepted():
        rows = compact.held(weight)
        rows.copy_(sample.reshape(-1)[torch.randint(sample.numel(), rows.shape)])
    compact.changed(weight)
    return weight
