"""Instruction semantics over an abstract value domain. Importing the row modules fills the table."""

from validator.ptxsim.semantics import bits, comparison, conversion, floating, integer, residuals  # noqa: F401
from validator.ptxsim.semantics.domain import Domain, Value
from validator.ptxsim.semantics.table import execute

__all__ = ["Domain", "Value", "execute"]
