// The FP32 arithmetic that families do on a head's vectors.
#pragma once

#include <stddef.h>

float vector_dot(const float *left, const float *right, size_t size);

// At least 1e-12, as PyTorch's normalize has it.
float vector_length(const float *vector, size_t size);

// The sum of weights[i] * GELU(left[i] + right[i]), with erf to within 2e-6.
float vector_gelu_dot(const float *weights, const float *left, const float *right, size_t size);
