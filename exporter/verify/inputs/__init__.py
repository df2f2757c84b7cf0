"""Inputs that a model accepts: read off its graph and found by search, or given by the user."""
