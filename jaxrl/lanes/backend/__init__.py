"""From the scalar IR, through LLVM, to machine code for CPUs and NVIDIA GPUs."""
