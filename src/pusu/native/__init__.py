"""The infrastructure of compiled code: kernels and their cache, intrinsics, SIMD, threads and arrays."""
