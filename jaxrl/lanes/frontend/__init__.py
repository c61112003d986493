"""From a JAX function, through StableHLO, to the scalar IR."""
