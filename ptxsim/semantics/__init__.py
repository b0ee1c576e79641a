"""Instruction semantics over an abstract value domain. Importing the row modules fills the table."""

from ptxsim.semantics import bits, comparison, conversion, floating, integer  # noqa: F401
from ptxsim.semantics.domain import Domain, Value
from ptxsim.semantics.table import execute

__all__ = ["Domain", "Value", "execute"]
