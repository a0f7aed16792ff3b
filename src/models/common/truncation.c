#include "models/common/truncation.h"

#include "base/numbers.h"
#include "json/build.h"

// In a window of at least SHARED_FROM tokens, a decoder cuts a conversation at one of SHARED_CUTS lengths.
enum { SHARED_FROM = 4096, SHARED_CUTS = 64 };

const struct json *truncation_turns_of(const struct json *state) {
    const struct json *turns = json_is(state, JSON_OBJECT) ? json_get(state, "messages") : state;
    return json_is(turns, JSON_ARRAY) ? turns : NULL;
}

// An array gives way to one word, since an empty state would let the layout's texts on its two sides join.
static bool remove_turns(struct json *out, const struct json *state, const struct json *turns, struct arena *arena) {
    if (turns == state) {
        *out = json_of_string(STR("a"));
        return true;
    }
    struct json_member *members = ARENA_NEW(arena, struct json_member, state->count);
    for (size_t i = 0; members && i < state->count; i++) {
        members[i] = state->members[i];
        members[i].value.count = &state->members[i].value == turns ? 0 : members[i].value.count;
    }
    *out = (struct json){JSON_OBJECT, state->count, .members = members};
    return members != NULL;
}

// Each model prints a state in its own way, so the turns are found as the tokens that change when they are taken out.
static struct turns changed_tokens(struct tokens whole, struct tokens bare) {
    const size_t most = min_size(whole.count, bare.count);
    size_t before = 0;
    size_t after = 0;
    while (before < most && whole.ids[before] == bare.ids[before]) {
        before++;
    }
    while (before + after < most && whole.ids[whole.count - 1 - after] == bare.ids[bare.count - 1 - after]) {
        after++;
    }
    return (struct turns){before, whole.count - after};
}

static void write_plainly(void *prompt, const struct json *state) {
    prompt_add_value(prompt, state);
}

bool truncation_encode_state(struct tokens *out, struct turns *turns, struct prompt *prompt,
                             const struct window *window, const struct json *state, state_writer *write,
                             void *context) {
    context = write ? context : prompt;
    write = write ? write : write_plainly;
    *turns = (struct turns){0};
    write(context, state);
    // Truncation reports an exact count, and may keep the end.
    if (!prompt_encode(out, prompt, window->truncate ? 0 : window_counted(window))) {
        return false;
    }
    const struct json *array = window->truncate ? truncation_turns_of(state) : NULL;
    if (!array) {
        return true;
    }
    struct json bare_state;
    struct tokens bare;
    if (!remove_turns(&bare_state, state, array, prompt->arena)) {
        return FAIL_MEMORY(prompt->error);
    }
    write(context, &bare_state);
    if (!prompt_encode(&bare, prompt, 0)) {
        return false;
    }
    *turns = changed_tokens(*out, bare);
    return true;
}

struct state_cut truncation_cut(size_t count, struct turns turns, size_t room) {
    const size_t length = min_size(count, room);
    const size_t end = min_size(turns.end, count);
    const size_t turn_count = end - min_size(turns.start, end);
    const size_t others = count - turn_count;
    const size_t kept_turns = min_size(turn_count, max_size(length - min_size(others, length), divide_up(length, 2)));
    return (struct state_cut){
        .head = min_size(end - turn_count, length - kept_turns),
        .resume = end - kept_turns,
        .length = length,
        .dropped = count - length,
        .loses_start = kept_turns < turn_count,
        .loses_end = length - kept_turns < others,
    };
}

// Two cuts of a conversation have no prefix in common. Rounding the room lets questions of about one length share a
// decoder's pass over the state, while each one's cut still depends on that question alone.
struct state_cut truncation_fit(const struct window *window, size_t count, struct turns turns, size_t others) {
    size_t room = window->max_len - others;
    const size_t step = window->max_len / SHARED_CUTS;
    if (count > room && turns.start < turns.end && window->planned > 0 && window->max_len >= SHARED_FROM &&
        room > step) {
        room -= room % step;
    }
    return truncation_cut(count, turns, room);
}

bool truncation_keep(struct tokens *out, struct tokens state, struct state_cut cut, struct arena *arena) {
    *out = (struct tokens){.ids = state.ids, .count = cut.length};
    if (cut.head == cut.resume || cut.head == cut.length) {
        return true;
    }
    if (cut.head == 0) {
        out->ids += cut.resume;
        return true;
    }
    out->ids = ARENA_NEW(arena, int32_t, cut.length);
    if (out->ids) {
        row_put(row_put(out->ids, state.ids, cut.head), state.ids + cut.resume, cut.length - cut.head);
    }
    return out->ids != NULL;
}

void truncation_report(struct answer *answer, struct state_cut cut) {
    answer->dropped_state_tokens = max_size(answer->dropped_state_tokens, cut.dropped);
    answer->lost_start |= cut.loses_start;
    answer->lost_end |= cut.loses_end;
}
