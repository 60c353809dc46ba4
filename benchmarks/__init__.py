"""The measurements behind docs/benchmarks.md. Run them with scripts/bench."""
