// CUDA's 16-bit floats by name alone, which is all that host code needs of them.
#pragma once

struct __half;         // NOLINT(bugprone-reserved-identifier)
struct __nv_bfloat16;  // NOLINT(bugprone-reserved-identifier)
