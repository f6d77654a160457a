"""Values for a model's inputs: given ones, and generated ones that suit their use."""
