"""Devices, hosts and the sharding of arrays over them."""
