"""The standard tables of astrophysics, as differentiable models."""
