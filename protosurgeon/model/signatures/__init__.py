"""The signatures of a model, and the inputs and outputs that it declares."""
