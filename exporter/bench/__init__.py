"""How long a model takes to run, and in how much memory."""
