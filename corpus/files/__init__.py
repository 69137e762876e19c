"""The only byte I/O in the project: local and remote files, locks, retries, and URLs without secrets."""
