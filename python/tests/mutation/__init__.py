"""Plants mistakes in PyTorch forms of the operators, to see whether `compare` finds them. scripts/mutate runs it."""
