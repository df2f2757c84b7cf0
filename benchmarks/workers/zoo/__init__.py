"""Tiny models of many architectures, with seeded random weights. Nothing is downloaded."""
