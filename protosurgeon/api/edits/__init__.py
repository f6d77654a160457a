"""The verbs that change or write a model, one to a file."""
