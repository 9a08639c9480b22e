"""What a model can be asked to do: each task checks its input, hands sequences to the engine and types the result."""
