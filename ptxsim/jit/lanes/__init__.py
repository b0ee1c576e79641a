"""Runs neighbouring threads as the lanes of a vector, wherever that gives just what running them in turn would.

The code only attempts it. Where the lanes part ways, fault, or might see one another's stores, it gives up; its
stores are undone, and the threads run one by one.
"""

from validator.ptxsim.jit.lanes.translate import Outline, module, suits

__all__ = ["Outline", "module", "suits"]
