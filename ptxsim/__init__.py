"""A software GPU that runs PTX. It knows nothing of torch or of verdicts.

`Memory` (in `memory`) holds allocations, `Program` (in `program`) a loaded module, and `launch`
(in `launch`) runs one kernel. They are not imported here, so that light users need not load LLVM.
"""
