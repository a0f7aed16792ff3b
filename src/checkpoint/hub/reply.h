// What the hub's headers and statuses mean.
#pragma once

#include <stdint.h>

#include "base/error.h"

enum { REPLY_TEXT_SIZE = 400, REPLY_QUERY_SIZE = 4096 };

// The advice for a reply that no hub would give.
#define NOT_A_HUB "check that HF_ENDPOINT is a Hugging Face hub, and that no proxy or sign-in page answers in its place"

// Texts are empty and numbers negative where the header was absent. Texts are unchecked, and only
// `error_message` may be shown.
struct reply {
    long status;
    char commit[REPLY_TEXT_SIZE];
    char etag[REPLY_TEXT_SIZE];
    char linked_etag[REPLY_TEXT_SIZE]; // of the file itself, where the reply is a redirect to it
    char error_code[REPLY_TEXT_SIZE];
    char error_message[REPLY_TEXT_SIZE];
    int64_t content_length;
    int64_t linked_size;
    int64_t range_start;
    int64_t retry_after;
    int64_t quota_reset; // seconds until a used-up quota of the RateLimit header is renewed
    bool has_next_page;
    char next_query[REPLY_QUERY_SIZE]; // of that page's address; empty if it has none that fits
};

// Copies a server's text for a message: visible ASCII only, cut to fit, and with the token (if any) hidden.
void reply_quote(char out[REPLY_TEXT_SIZE], struct str text, const char *token);

// Forgets the headers of one hop. What the hub said about the file before it redirected is kept.
void reply_begin_hop(struct reply *reply);
void reply_read_header(struct reply *reply, struct str line, const char *token);

bool reply_is_transient(const struct reply *reply);

// Returns whether the hub hides the repository from this user, which says nothing about its files.
bool reply_denies_access(const struct reply *reply);

// Returns the seconds that the hub asks us to wait, or a negative number.
int64_t reply_asked_wait(const struct reply *reply);

// Sets the error for a failed status, with the server's own reason and advice.
void reply_explain(struct error *error, const struct reply *reply, const char *server, bool sent_token);
