"""Pure array functions, independent of networks, environments and settings."""
