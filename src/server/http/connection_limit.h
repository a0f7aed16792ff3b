// Decides which connections keep their place in a full server.
//
// A connection starts as a guest, and becomes a member with its first request that passes access control. Only members
// count against max_connections. Guests share whatever places are left, and the oldest gives way to a new connection.
// So clients without the key, silent or not, can keep out neither those who have it nor a health check.
#pragma once

#include <pthread.h>

#include "base/list.h"

struct connection_limit {
    pthread_mutex_t lock;
    size_t max_members;
    size_t member_count;
    struct link guests; // the oldest first
};

// One connection's place.
struct place {
    struct link link;
    int socket;
    double start_time;
    bool is_member;
};

void connection_limit_init(struct connection_limit *limit, size_t max_members);
void connection_limit_destroy(struct connection_limit *limit);

// A connection's own thread calls these three functions. It must leave before its socket is closed.
void connection_limit_enter(struct connection_limit *limit, struct place *place, int socket);
bool connection_limit_promote(struct connection_limit *limit, struct place *place);
void connection_limit_leave(struct connection_limit *limit, struct place *place);

// Shuts the oldest guest's socket down, which ends its thread. Spares a guest that has had no time to send its key.
void connection_limit_evict(struct connection_limit *limit);
