"""`validate run`: a test suite or a script on the simulated GPU, with every launch checked."""
