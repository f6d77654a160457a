"""The verbs that read a model or answer a question about it, one to a file."""
