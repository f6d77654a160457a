"""The passes that spell the ops of whole recurrent layers as loops."""
