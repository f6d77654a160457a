"""What is known about each of TensorFlow's ops."""
