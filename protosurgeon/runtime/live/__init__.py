"""Takes in the Keras models and Python functions that live in this process."""
