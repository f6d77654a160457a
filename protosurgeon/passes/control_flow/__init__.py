"""The passes that rewrite calls, conds, loops and control edges."""
