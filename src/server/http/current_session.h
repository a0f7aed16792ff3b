// The session that new requests go to. A request borrows it until its response is sent, so a reload can put another
// session in its place at any moment, and free the old one once the last borrower has returned it.
#pragma once

#include <pthread.h>

#include "onepass.h"

struct current_session {
    pthread_mutex_t lock;
    pthread_cond_t returned;
    onepass *session; // NULL until the first load ends
    size_t borrowers;
    size_t old_borrowers; // of the session that was replaced
};

void current_session_init(struct current_session *current);
void current_session_destroy(struct current_session *current);

// Returns NULL while the first models load. Returning NULL does nothing.
onepass *current_session_borrow(struct current_session *current);
void current_session_return(struct current_session *current, const onepass *session);

// One thread calls these two functions in turn.
void current_session_replace(struct current_session *current, onepass *session);
void current_session_await_old(struct current_session *current);
