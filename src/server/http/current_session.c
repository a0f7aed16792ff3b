#include "server/http/current_session.h"

void current_session_init(struct current_session *current) {
    *current = (struct current_session){0};
    pthread_mutex_init(&current->lock, NULL);
    pthread_cond_init(&current->returned, NULL);
}

void current_session_destroy(struct current_session *current) {
    pthread_cond_destroy(&current->returned);
    pthread_mutex_destroy(&current->lock);
}

onepass *current_session_borrow(struct current_session *current) {
    pthread_mutex_lock(&current->lock);
    onepass *session = current->session;
    current->borrowers += session != NULL;
    pthread_mutex_unlock(&current->lock);
    return session;
}

void current_session_return(struct current_session *current, const onepass *session) {
    if (!session) {
        return;
    }
    pthread_mutex_lock(&current->lock);
    if (session == current->session) {
        current->borrowers--;
    } else if (--current->old_borrowers == 0) {
        pthread_cond_signal(&current->returned);
    }
    pthread_mutex_unlock(&current->lock);
}

void current_session_replace(struct current_session *current, onepass *session) {
    pthread_mutex_lock(&current->lock);
    current->session = session;
    current->old_borrowers = current->borrowers;
    current->borrowers = 0;
    pthread_mutex_unlock(&current->lock);
}

void current_session_await_old(struct current_session *current) {
    pthread_mutex_lock(&current->lock);
    while (current->old_borrowers > 0) {
        pthread_cond_wait(&current->returned, &current->lock);
    }
    pthread_mutex_unlock(&current->lock);
}
