"""The edits behind the methods of Graph and Node."""
