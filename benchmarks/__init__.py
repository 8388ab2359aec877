"""Benchmarks. Each module has `run(quick) -> list[Row]`; `python -m benchmarks` runs them."""
