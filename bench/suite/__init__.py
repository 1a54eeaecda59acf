"""The benchmark suite behind scripts/bench: it starts each system in turn, runs mxbench against it, and reports."""
