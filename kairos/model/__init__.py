"""The paper's model: mixture-of-size encoding, a DRoPE transformer, and its loss."""
