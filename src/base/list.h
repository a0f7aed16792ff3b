// A circular list whose links live inside its items. A list is a link that belongs to no item.
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct link {
    struct link *next;
    struct link *previous;
};

#define LIST_ITEM(link, type, member) ((type *)((char *)(link)-offsetof(type, member)))

static inline void list_init(struct link *link) {
    link->next = link;
    link->previous = link;
}

static inline bool list_is_empty(const struct link *list) {
    return list->next == list;
}

// Does nothing to a link that is in no list.
static inline void list_remove(struct link *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

// Takes the link out of any list that it is in, and puts it last.
static inline void list_move_to_end(struct link *list, struct link *link) {
    list_remove(link);
    link->previous = list->previous;
    link->next = list;
    list->previous->next = link;
    list->previous = link;
}
