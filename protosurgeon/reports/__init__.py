"""Descriptions of models. Nothing here changes its arguments."""
