"""The passes that rewrite the ops of whole recurrent layers as loops."""
