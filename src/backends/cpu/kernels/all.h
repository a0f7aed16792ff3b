// Includes every kernel. The kernels are headers of static functions, written once over vector.h; each file in isa/
// includes this one to compile them for its instruction set, and fills its table with KERNELS.
#pragma once

#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/convolution.h"
#include "backends/cpu/kernels/deltanet.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/paged_attention.h"
#include "backends/cpu/kernels/rowwise.h"

_Static_assert(KEY_GROUP <= MAX_KEY_GROUP, "scratch memory is sized by the limits in jobs.h");

#define KERNELS                                                                                                        \
    {                                                                                                                  \
        .embed = embed, .normalize = normalize, .read_out = read_out, .average = average, .log_sum = log_sum,          \
        .embed_places = embed_places, .join_patches = join_patches, .attend = attend,                                  \
        .write_kv_block = write_kv_block, .paged_attention = paged_attention, .deltanet = deltanet,                    \
        .convolve = convolve_chunk, .add_normalized = add_normalized, .apply_layer_input = apply_layer_input,          \
    }
