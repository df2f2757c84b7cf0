"""Fusions into onnxruntime's `com.microsoft` ops. Each runs only under a target that wants its op."""
