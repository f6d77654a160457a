"""The public verbs, in edits/ and queries/, with their options and the steps that they share."""
