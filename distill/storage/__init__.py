"""Output paths, locks, checkpoints, reports and plots."""
