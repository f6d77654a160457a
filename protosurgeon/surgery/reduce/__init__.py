"""Shrinks a model that makes something fail to the smallest part that still does."""
