"""Runs the command line as `python -m protosurgeon.cli`."""

from .app import main

main()
