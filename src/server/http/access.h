// Who may use the server.
#pragma once

#include "server/http/incoming.h"
#include "server/http/service.h"

// With a key, whoever has it. Without one, anybody but a web page from elsewhere. Puts a refusal in `reply`.
bool access_check(const struct service *service, const struct incoming *request, struct reply *reply);
