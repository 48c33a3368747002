"""What a command is given to run: a recipe, a saved plan, a script or a command."""
