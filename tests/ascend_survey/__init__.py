"""Triton modules for all that Kernwright has, judged and run. scripts/ascend-survey runs it."""
