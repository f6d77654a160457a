"""The options, each declared once for the library, the command line and the reference.

The command line builds its flags from these modules, so they import nothing that is slow to load.
"""
