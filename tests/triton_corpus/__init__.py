"""The kernels of three real packages, as a test of the Triton back end. scripts/triton-corpus runs it."""
