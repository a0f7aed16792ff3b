#include "server/http/connection_limit.h"

#include <sys/socket.h>

#include "base/clock.h"

// A client sends its request right behind the handshake. A longer grace would let silent guests slow the backlog down.
static const double GRACE_SECONDS = 0.25;

void connection_limit_init(struct connection_limit *limit, size_t max_members) {
    *limit = (struct connection_limit){.max_members = max_members};
    pthread_mutex_init(&limit->lock, NULL);
    list_init(&limit->guests);
}

void connection_limit_destroy(struct connection_limit *limit) {
    pthread_mutex_destroy(&limit->lock);
}

void connection_limit_enter(struct connection_limit *limit, struct place *place, int socket) {
    pthread_mutex_lock(&limit->lock);
    *place = (struct place){.socket = socket, .start_time = clock_now()};
    list_init(&place->link);
    list_move_to_end(&limit->guests, &place->link);
    pthread_mutex_unlock(&limit->lock);
}

bool connection_limit_promote(struct connection_limit *limit, struct place *place) {
    if (place->is_member) {
        return true;
    }
    pthread_mutex_lock(&limit->lock);
    if (limit->member_count < limit->max_members) {
        limit->member_count++;
        place->is_member = true;
        list_remove(&place->link);
    }
    pthread_mutex_unlock(&limit->lock);
    return place->is_member;
}

void connection_limit_leave(struct connection_limit *limit, struct place *place) {
    pthread_mutex_lock(&limit->lock);
    limit->member_count -= place->is_member;
    list_remove(&place->link);
    pthread_mutex_unlock(&limit->lock);
}

void connection_limit_evict(struct connection_limit *limit) {
    pthread_mutex_lock(&limit->lock);
    struct place *oldest = list_is_empty(&limit->guests) ? NULL : LIST_ITEM(limit->guests.next, struct place, link);
    if (oldest && clock_now() - oldest->start_time >= GRACE_SECONDS) {
        shutdown(oldest->socket, SHUT_RDWR);
        list_remove(&oldest->link);
    }
    pthread_mutex_unlock(&limit->lock);
}
