// The playground: one page, with its style and its script inside.
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <pthread.h>
#include <stdio.h>

#include "server/http/answers/answers.h"

extern const struct str playground_page, playground_style, playground_script;

static char headers[512];

// Only this very script may run, and it may reach only this server.
static void write_headers(void) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    unsigned char text[2 * SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)playground_script.data, playground_script.size, digest);
    EVP_EncodeBlock(text, digest, sizeof digest);
    snprintf(headers, sizeof headers,
             "Content-Security-Policy: default-src 'none'; script-src 'sha256-%s'; style-src 'unsafe-inline'; "
             "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'\r\n"
             "Cache-Control: no-cache\r\n",
             text);
}

void answer_playground(struct exchange *exchange, onepass *session) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)session;
    pthread_once(&once, write_headers);
    struct reply *reply = &exchange->reply;
    reply->status = 200;
    reply->content_type = "text/html; charset=utf-8";
    reply->headers = headers;
    bytes_append(&reply->body, playground_page);
    bytes_append(&reply->body, STR("<style>"));
    bytes_append(&reply->body, playground_style);
    bytes_append(&reply->body, STR("</style>\n<script type=\"module\">"));
    bytes_append(&reply->body, playground_script);
    bytes_append(&reply->body, STR("</script>\n"));
}
