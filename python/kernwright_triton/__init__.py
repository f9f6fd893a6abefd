"""The part of kernwright.triton that Triton and pytest load by themselves.

Every `import triton` imports `compiler` and `driver`, and every run of pytest imports `pytest_plugin`, whether or not
Kernwright is chosen. So these live outside the package `kernwright`, and import it only when they are used.
"""
