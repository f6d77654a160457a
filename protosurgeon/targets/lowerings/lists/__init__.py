"""The lowerings of TensorArrays and TensorLists to plain tensors."""
