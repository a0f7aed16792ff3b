// The two families of training. The first runs a folder that `onepass train` wrote. The second is in no catalog: it
// runs any encoder, and adds to each response the state's embedding, which training learns from.
#pragma once

#include "models/common/family.h"

#define EMBEDDING_MEMBER "embedding" // after "x_": the embedding's FP32 values, in base64

extern const struct family trained_family, embedding_family;
