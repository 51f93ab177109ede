"""The benchmark behind scripts/bench. docs/performance.md describes the method."""
