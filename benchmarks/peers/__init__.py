"""One module for each peer: `native` and `to_numpy` convert its arrays, and the rest serves
ways.yaml. A module may also give `bind`, to prepare an expression, and `THREADS` to try."""
