"""PTX to LLVM IR to native code. A thread becomes a function that can pause and resume."""
