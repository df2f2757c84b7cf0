"""What the rules for Attention and RotaryEmbedding need to know about heads, masks and NaN."""
