#include "server/http/listener.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

static bool is_loopback(const struct addrinfo *address) {
    if (address->ai_family == AF_INET) {
        return ntohl(((const struct sockaddr_in *)address->ai_addr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    }
    const struct in6_addr *ip = &((const struct sockaddr_in6 *)address->ai_addr)->sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(ip) || (IN6_IS_ADDR_V4MAPPED(ip) && ip->s6_addr[12] == IN_LOOPBACKNET);
}

// Where a name has both kinds, as "localhost" has, IPv4 is the one that every client tries.
static const struct addrinfo *prefer_ipv4(const struct addrinfo *addresses) {
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        if (address->ai_family == AF_INET) {
            return address;
        }
    }
    return addresses;
}

static bool describe(char url[LISTENER_URL_SIZE], int listener) {
    struct sockaddr_storage address = {0};
    socklen_t size = sizeof address;
    char host[LISTENER_URL_SIZE - 32];
    char port[8];
    if (getsockname(listener, (struct sockaddr *)&address, &size) != 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
        return false;
    }
    snprintf(url, LISTENER_URL_SIZE, address.ss_family == AF_INET6 ? "http://[%s]:%s" : "http://%s:%s", host, port);
    return true;
}

static int listen_on(char url[LISTENER_URL_SIZE], const struct addrinfo *address, const struct http_options *options,
                     struct error *error) {
    if (!options->api_key && !options->allow_no_key && !is_loopback(address)) {
        error_set(error, ERROR_USAGE,
                  "other machines can reach %s: set a key with --api-key or ONEPASS_API_KEY, or pass --allow-no-key",
                  options->host);
        return -1;
    }
    const int listener = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener >= 0) {
        setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        if (address->ai_family == AF_INET6) { // so that "::" takes IPv4 too, whatever the system's default
            setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
        }
        if (bind(listener, address->ai_addr, address->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0 &&
            describe(url, listener)) {
            return listener;
        }
    }
    error_set(error, ERROR_NETWORK, "cannot listen on %s port %u: %s%s", options->host, options->port, strerror(errno),
              errno == EADDRINUSE || errno == EACCES ? "; choose another with --port" : "");
    if (listener >= 0) {
        close(listener);
    }
    return -1;
}

int listener_open(char url[LISTENER_URL_SIZE], const struct http_options *options, struct error *error) {
    char port[16];
    snprintf(port, sizeof port, "%u", options->port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    const int status = getaddrinfo(options->host, port, &hints, &addresses);
    if (status != 0) {
        error_set(error, ERROR_USAGE, "cannot listen on \"%s\": %s", options->host, gai_strerror(status));
        return -1;
    }
    const int listener = listen_on(url, prefer_ipv4(addresses), options, error);
    freeaddrinfo(addresses);
    return listener;
}
