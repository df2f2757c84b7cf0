"""Paddle's two program formats, ProgramDesc and PIR, and the parameter files that they share."""
