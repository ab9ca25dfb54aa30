"""Arrays, SIMD, random numbers, threads and JIT compilation for the kernels."""
