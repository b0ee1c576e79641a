"""What a user states beside the reference about the inputs that a kernel must handle."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, StrictInt, ValidationError

from validator.model.errors import UsageError

Domain = tuple[float | None, float | None]
EXAMPLES = {
    "RANGES": '{"dim": (64, 8192)}',
    "CONSTRAINTS": '["dim % 8 == 0"]',
    "DOMAINS": "{0: (0.0, None)}",
    "LAYOUTS": '["transposed", "strided", "offset"]',
}


class Declared(BaseModel):
    model_config = ConfigDict(alias_generator=str.upper)

    ranges: dict[str, tuple[StrictInt, StrictInt]] = {}
    constraints: list[str] = []
    domains: dict[int, Domain] = {}  # by the tensor's place in get_inputs()
    layouts: list[Literal["transposed", "strided", "offset"]] = []

    def in_range(self, sizes: Mapping[str, int]) -> bool:
        return all(low <= sizes[name] <= high for name, (low, high) in self.ranges.items() if name in sizes)


def read_declarations(tree: ast.Module, path: str, axes: Mapping[str, int]) -> Declared:
    stated: dict[str, object] = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name) and target.id in EXAMPLES:
                try:
                    stated[target.id] = ast.literal_eval(statement.value)
                    for constraint in Declared.model_validate(stated).constraints:
                        ast.parse(constraint, mode="eval")
                except (ValidationError, ValueError, TypeError, SyntaxError):
                    form = f"{target.id} = {EXAMPLES[target.id]}"
                    raise UsageError(f"{path}:{statement.lineno}: write it with plain literals, as in {form}") from None
    declared = Declared.model_validate(stated)
    for name, (low, high) in declared.ranges.items():
        if name not in axes:
            raise UsageError(f"RANGES in {path} names {name!r}, but its axes are: {', '.join(axes) or 'none'}")
        if not low <= axes[name] <= high:
            raise UsageError(f"RANGES in {path} gives {name} {low} to {high}; widen it to hold {axes[name]}")
    return declared
