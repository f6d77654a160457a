"""The records of the ops, one family in each file."""
