"""Proves that two models compute the same, and says which nodes the trials exercised."""
