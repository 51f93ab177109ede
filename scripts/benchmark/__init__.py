"""The benchmark behind scripts/bench. docs/internals/benchmark.md describes the method."""
