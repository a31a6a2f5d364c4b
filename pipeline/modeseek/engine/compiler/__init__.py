"""What turns kernels into machine code, and runs them: the JIT defaults, the cache, vectors and threads."""
