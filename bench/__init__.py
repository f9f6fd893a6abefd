"""Benchmarks beside peers. The folders mirror src, and scripts/bench starts them."""
