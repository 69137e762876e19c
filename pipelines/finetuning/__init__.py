"""From a model and a user's file to a tuned model, in one process and without a corpus."""
