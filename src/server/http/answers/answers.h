// What each route does with an admitted and complete request: it sets the exchange's reply.
#pragma once

#include "server/http/exchange.h"

// `session` is NULL only for an open route or a report, while the models load.
typedef void route_answer(struct exchange *exchange, onepass *session);

route_answer answer_decision;
route_answer answer_models;
route_answer answer_cache_stats;
route_answer answer_cache_reset;
route_answer answer_metrics;
route_answer answer_health;
route_answer answer_ready;
route_answer answer_playground;
route_answer answer_openapi;
