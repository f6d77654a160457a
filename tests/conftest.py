"""Holds pytest's hooks."""

import gc


def pytest_collection_finish():
    # The collector would scan all of TensorFlow and Keras again and again.
    gc.freeze()
