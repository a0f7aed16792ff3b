#include "server/http/routes.h"

#include "base/numbers.h"
#include "server/http/access.h"

static const struct http_route routes[] = {
    {"/v1/systemone", HTTP_POST, ROUTE_DECISION, answer_decision, REPLY_STANDARD},
    {"/v1/systemone/batch", HTTP_POST, ROUTE_DECISION, answer_decision, REPLY_STANDARD},
    {"/v1/decisions", HTTP_POST, ROUTE_DECISION, answer_decision, REPLY_OPENAI},
    {"/v1/models", HTTP_GET, ROUTE_PLAIN, answer_models, REPLY_STANDARD},
    {"/v1/cache/stats", HTTP_GET, ROUTE_PLAIN, answer_cache_stats, REPLY_STANDARD},
    {"/v1/cache/reset", HTTP_POST, ROUTE_PLAIN, answer_cache_reset, REPLY_STANDARD},
    {"/metrics", HTTP_GET, ROUTE_REPORT, answer_metrics, REPLY_STANDARD},
    {"/health", HTTP_GET, ROUTE_OPEN, answer_health, REPLY_STANDARD},
    {"/ready", HTTP_GET, ROUTE_OPEN, answer_ready, REPLY_STANDARD},
    {"/", HTTP_GET, ROUTE_OPEN, answer_playground, REPLY_STANDARD},
    {"/openapi.json", HTTP_GET, ROUTE_OPEN, answer_openapi, REPLY_STANDARD},
};

void routes_find(struct exchange *exchange) {
    const struct str path = incoming_path(&exchange->request);
    for (const struct http_route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (str_is(path, route->path)) {
            exchange->route = route;
            exchange->reply.style = route->style;
            return;
        }
    }
}

static bool refuse_path(struct reply *reply, struct str path) {
    struct bytes known = {0};
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        bytes_printf(&known, "%s%s %s", i ? ", " : "", http_method_str(routes[i].method), routes[i].path);
    }
    reply_refuse(reply, 404, "Nothing is at %.*s. The routes are %s", STR_SHOWN(path), bytes_str(&known).data);
    bytes_free(&known);
    return false;
}

static bool check_route(struct exchange *exchange) {
    const struct http_route *route = exchange->route;
    const enum http_method method = exchange->request.parser.method;
    if (!route) {
        return refuse_path(&exchange->reply, incoming_path(&exchange->request));
    }
    if (route->method == (method == HTTP_HEAD ? HTTP_GET : method)) {
        return true;
    }
    exchange->reply.allow = route->method == HTTP_GET ? "GET, HEAD" : http_method_str(route->method);
    return reply_refuse(&exchange->reply, 405, "%s takes %s, not %s", route->path, exchange->reply.allow,
                        http_method_str(method));
}

// An eighth of the connections are kept from waiting. A refusal on one that stays open costs a fraction of a refusal
// beyond their limit, which takes a new connection and a new thread each time.
static bool check_room(struct exchange *exchange) {
    const struct service *service = exchange->service;
    const size_t most_waiting = service->options.max_connections - service->options.max_connections / 8;
    return (service->waiting_connections < most_waiting && !onepass_is_full(service->session)) ||
           reply_refuse(&exchange->reply, 529, "The queue is full: try again shortly");
}

bool routes_admit(struct exchange *exchange) {
    if (!check_route(exchange)) {
        return false;
    }
    if (exchange->route->kind == ROUTE_OPEN) {
        return true;
    }
    struct service *service = exchange->service;
    if (!access_check(service, &exchange->request, &exchange->reply)) {
        return false;
    }
    if (exchange->route->kind == ROUTE_REPORT) {
        return true;
    }
    if (exchange->surplus) {
        return reply_refuse(&exchange->reply, 529,
                            "All %zu connections are in use: try again, or raise the server's --max-connections",
                            service->options.max_connections);
    }
    const struct str encoding = incoming_header(&exchange->request, HEADER_CONTENT_ENCODING);
    const bool is_running = service->session && !service->stopping;
    return encoding_named(&exchange->encoding, encoding, &exchange->reply) &&
           (is_running || exchange_check_available(exchange, service->session)) &&
           (exchange->route->kind != ROUTE_DECISION || check_room(exchange));
}

void routes_answer(struct exchange *exchange) {
    exchange->route->answer(exchange, exchange->service->session);
}
