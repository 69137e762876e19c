"""Where corpus, synth and kairos meet: Ray jobs, evaluation and the command line."""
