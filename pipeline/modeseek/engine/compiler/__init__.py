"""What turns kernels into machine code: the JIT defaults, the cache and the vector type."""
