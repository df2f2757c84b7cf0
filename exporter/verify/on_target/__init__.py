"""Run a model in the runtime of its target, as users of that runtime would."""
