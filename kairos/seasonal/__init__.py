"""Our addition: seasonal continuations of a history, and the head that chooses among them."""
