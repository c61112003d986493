"""CPU kernels that are written by hand in LLVM IR."""
