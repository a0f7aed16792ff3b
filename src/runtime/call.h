// A call takes one body through the library. The submitting thread parses the body, picks the model, has the model's
// family prepare a plan, decodes the images and hands a job to the engine. The waiting thread has the family turn the
// logits into answers, calibrates those and prints the response. onepass.h describes these functions.
#pragma once

#include "base/error.h"
#include "onepass.h"

// If `refusal` is not NULL, the call ends at once with that error.
onepass_call *call_submit(onepass *session, const onepass_request *request, const struct error *refusal);
const onepass_response *call_wait(onepass_call *call, double timeout_seconds);
void call_cancel(onepass_call *call);
void call_free(onepass_call *call);
