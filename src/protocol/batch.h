// The batch route: one set of questions about several states. These are its halves of envelope.h's functions.
#pragma once

#include "protocol/envelope.h"

bool batch_read(struct envelope *envelope, struct arena *arena, struct error *error);
void batch_blame(size_t state, struct error *error);
int batch_print(struct bytes *out, const struct envelope *envelope, const struct outcome *outcomes);
