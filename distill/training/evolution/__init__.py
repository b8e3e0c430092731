"""Evolution strategies against episode returns."""
