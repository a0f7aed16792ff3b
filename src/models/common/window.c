#include "models/common/window.h"

#include <stdio.h>

#include "base/numbers.h"
#include "models/common/elision.h"
#include "json/build.h"

static bool open_up_to(struct window *window, struct layout_options options, size_t limit, struct settings_scope config,
                       const char *key, size_t fallback) {
    struct settings *settings = config.settings;
    *window = (struct window){
        .max_len = min_size(options.max_len, limit),
        .limit = limit,
        .truncate = options.truncate,
    };
    fallback = min_size(fallback, window->limit);
    if (options.max_len > 0) {
        const char *origin = options.max_len > limit ? "the model's limit" : option_name("max_len");
        settings_record(settings, "max_len", origin, "%zu", window->max_len);
    } else if (key) {
        window->max_len = settings_size(config, key, (int64_t)fallback, 1, window->limit);
    } else {
        window->max_len = fallback;
        settings_record(settings, "max_len", "default", "%zu", fallback);
    }
    settings_record(settings, "truncate", options.truncate ? option_name("truncate") : "default", "%s",
                    options.truncate ? "true" : "false");
    return !settings->failed;
}

bool window_open(struct window *window, struct layout_options options, size_t positions, struct settings_scope config,
                 const char *key, size_t fallback) {
    return open_up_to(window, options, min_size(positions, SEGMENT_MAX_TOKENS), config, key, fallback);
}

bool window_open_decoder(struct window *window, struct layout_options options, size_t positions,
                         struct settings_scope config, size_t fallback) {
    const bool ok = open_up_to(window, options, min_size(positions, PATH_MAX_TOKENS), config, NULL, fallback);
    window->planned = window->max_len;
    return ok;
}

bool window_read_length(size_t *length, const struct request *request, const char *field, size_t most,
                        struct error *error) {
    const struct json *value = json_get_set(request->fields, field);
    if (!value) {
        return true;
    }
    int64_t number = 0;
    if (!json_integer(&number, value) || number < 1 || (uint64_t)number > most) {
        error_set(error, ERROR_INVALID, "%s must be a whole number from 1 to %zu", field, most);
        error_at_name(error, str_of(field));
        return false;
    }
    *length = (size_t)number;
    return true;
}

bool window_follow_request(struct window *window, const struct request *request, struct error *error) {
    const size_t most = window->planned > 0 ? window->planned : window->limit;
    return window_read_length(&window->max_len, request, "max_len", most, error);
}

bool window_check(const struct window *window, const struct question *question, struct sequence_size need,
                  struct error *error) {
    const size_t total = need.state + need.question;
    const bool question_fits = need.question <= window->max_len;
    if (total <= window->max_len || (window->truncate && question_fits)) {
        return true;
    }
    const char *max_len = option_name("max_len");
    const bool needs_option = window->planned > 0 && total > window->planned;
    char advice[160];
    if (total <= window->limit) {
        snprintf(advice, sizeof advice, "Raise max_len to %zu (%s%s, up to %zu)", total,
                 needs_option ? "" : "the request's \"max_len\" field or ", max_len, window->limit);
    } else {
        snprintf(advice, sizeof advice, "Shorten the input (%s%s %s up to %zu)",
                 needs_option ? "" : "the request's \"max_len\" field and ", max_len, needs_option ? "goes" : "go",
                 window->limit);
    }
    char images[80] = "";
    if (window->image_tokens > 0) {
        snprintf(images, sizeof images, ", %zu for images, which %s scales", window->image_tokens,
                 option_name("max_image_tokens"));
    }
    return FAIL(
        error, ERROR_TOO_MANY_TOKENS,
        "Question \"%.*s\" needs a row of %s%zu tokens (%zu for the state, %zu for the question%s), and max_len "
        "is %zu. %s%s %s %s.",
        STR_SHOWN(question->id), need.at_least ? "at least " : "", total, need.state,
        need.question - window->image_tokens, images, window->max_len, advice,
        question_fits ? ", or run onepass with" : ".", option_name("truncate"),
        question_fits              ? "to cut the state"
        : window->image_tokens > 0 ? "cuts only the state after its last image"
                                   : "cuts only the state, and the question alone is too long");
}

bool window_spend(struct window *window, size_t tokens, struct error *error) {
    window->spent += tokens;
    return window->spent <= REQUEST_MAX_TOKENS ||
           FAIL(error, ERROR_TOO_MANY_TOKENS,
                "The request's rows may come to more than %d tokens, the limit for one request. %s fewer questions at "
                "a time.",
                REQUEST_MAX_TOKENS, window->planned > 0 ? "Send" : "The state is repeated in each row: send");
}

// In a window of at least SHARED_FROM tokens, a decoder cuts a conversation at one of SHARED_CUTS lengths.
enum { SHARED_FROM = 4096, SHARED_CUTS = 64 };

const struct json *truncation_turns_of(const struct json *state) {
    const struct json *turns = json_is(state, JSON_OBJECT) ? json_get(state, "messages") : state;
    return json_is(turns, JSON_ARRAY) ? turns : NULL;
}

// A bare array is replaced by one word, since an empty state would let the texts on its two sides join.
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
    return (struct turns){.start = before, .end = whole.count - after};
}

static void write_plainly(void *prompt, const struct json *state) {
    prompt_add_value(prompt, state);
}

// A family may take this many tokens of its own text from a state's end.
enum { SPARE_TOKENS = 256 };

// Encodes the prompt without the middles of its long stretches, and estimates their tokens from the rest.
static bool encode_ends(struct tokens *out, size_t *elided, struct prompt *prompt, struct elision elision) {
    const size_t size = prompt->text.size;
    if (!elision_shorten(prompt, elision)) {
        return false;
    }
    const size_t kept = prompt->text.size;
    const bool ok = prompt_encode(out, prompt, 0);
    *elided = ok && kept < size ? divide_up((size - kept) * out->count, max_size(kept, 1)) : 0;
    return ok;
}

// `prompt` holds the state without its turns, and `whole` holds all of it.
static bool encode_conversation(struct tokens *out, struct turns *turns, struct prompt *whole, struct prompt *prompt,
                                size_t kept_tokens) {
    prompt_blank_masks(whole);
    prompt_blank_masks(prompt);
    const struct str all = bytes_str(&whole->text);
    const struct str rest = bytes_str(&prompt->text);
    const size_t most = min_size(all.size, rest.size);
    struct elision elision = {kept_tokens, kept_tokens, 0, 0};
    while (elision.front < most && all.data[elision.front] == rest.data[elision.front]) {
        elision.front++;
    }
    while (elision.front + elision.back < most &&
           all.data[all.size - 1 - elision.back] == rest.data[rest.size - 1 - elision.back]) {
        elision.back++;
    }
    struct tokens bare;
    size_t elided;
    if (!encode_ends(&bare, &elided, prompt, elision) || !encode_ends(out, &elided, whole, elision)) {
        return false;
    }
    *turns = changed_tokens(*out, bare);
    turns->elided = elided;
    return true;
}

bool truncation_encode_state(struct tokens *out, struct turns *turns, struct prompt *prompt,
                             const struct window *window, const struct json *state, state_writer *write,
                             void *context) {
    context = write ? context : prompt;
    write = write ? write : write_plainly;
    *turns = (struct turns){0};
    write(context, state);
    if (!window->truncate) {
        return prompt_encode(out, prompt, window_counted(window));
    }
    const size_t kept_tokens = window->max_len + SPARE_TOKENS;
    const struct json *array = truncation_turns_of(state);
    if (!array) {
        prompt_blank_masks(prompt);
        return encode_ends(out, &turns->elided, prompt, (struct elision){kept_tokens, SPARE_TOKENS, 0, 0});
    }
    struct json bare_state;
    if (!remove_turns(&bare_state, state, array, prompt->arena)) {
        return FAIL_MEMORY(prompt->error);
    }
    struct prompt whole = *prompt;
    *prompt = (struct prompt){.vocabulary = whole.vocabulary, .arena = whole.arena, .error = whole.error};
    write(context, &bare_state);
    const bool ok = encode_conversation(out, turns, &whole, prompt, kept_tokens);
    bytes_free(&whole.text);
    return ok;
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
        .dropped = count - length + turns.elided,
        .is_estimate = turns.elided > 0,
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
        copy_ids(copy_ids(out->ids, state.ids, cut.head), state.ids + cut.resume, cut.length - cut.head);
    }
    return out->ids != NULL;
}

void truncation_report(struct answer *answer, struct state_cut cut) {
    answer->dropped_state_tokens = max_size(answer->dropped_state_tokens, cut.dropped);
    answer->is_dropped_estimate |= cut.is_estimate;
    answer->lost_start |= cut.loses_start;
    answer->lost_end |= cut.loses_end;
}
