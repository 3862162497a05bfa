"""Times a whole engine, with the plugin and without. docs/benchmarks.md describes it."""
