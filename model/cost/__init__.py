"""The cost model: turns counted work into a time on one named GPU. `docs/speed.md` has its method and its error."""
