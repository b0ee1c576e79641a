"""Audits inside a search loop. These names, and the adapters beside them, are public."""

from validator.loop.client import Client
from validator.loop.messages import Evaluation
from validator.loop.replies import code_in

__all__ = ["Client", "Evaluation", "code_in"]
