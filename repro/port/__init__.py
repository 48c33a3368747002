"""A bash script to a recipe, with proof that both launch the same."""
