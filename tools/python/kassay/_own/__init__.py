"""Ops of the user's own: a PyTorch reference with the shapes of its inputs, which gets a whole suite."""
