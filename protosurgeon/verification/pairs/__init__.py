"""The kinds of pair that can be verified: two models, a merge, and a converted file."""
