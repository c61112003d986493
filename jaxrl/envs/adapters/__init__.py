"""One adapter for each external suite, and one for custom environments."""
