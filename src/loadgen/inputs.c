// Every generated state is the same words in another order. Tokenizers split at spaces, so the count of tokens is the
// same for all of them, whatever the vocabulary.
#include "loadgen/loadgen.h"

#include <math.h>

#include "base/file.h"
#include "base/numbers.h"
#include "base/option_names.h"

enum {
    MAX_FILE_SIZE = 1 << 30,
    MIN_WORDS = 12, // 479 million orders
    MAX_PROBES = 40,
    QUESTION_WORDS = 7, // 5,040 orders
};

// The words are padded, so that one move copies each. Most vocabularies have each word as one token.
static const struct word {
    char text[7];
    uint8_t size;
} words[] = {
#define WORD(text)                                                                                                     \
    { " " text, sizeof(text) }
    WORD("the"),  WORD("of"),    WORD("and"),   WORD("to"),    WORD("in"),    WORD("is"),    WORD("it"),
    WORD("for"),  WORD("on"),    WORD("was"),   WORD("my"),    WORD("not"),   WORD("with"),  WORD("this"),
    WORD("that"), WORD("have"),  WORD("from"),  WORD("order"), WORD("card"),  WORD("time"),  WORD("day"),
    WORD("new"),  WORD("work"),  WORD("help"),  WORD("money"), WORD("week"),  WORD("back"),  WORD("call"),
    WORD("need"), WORD("still"), WORD("price"), WORD("late"),  WORD("phone"), WORD("store"), WORD("check"),
    WORD("open"), WORD("last"),  WORD("first"), WORD("home"),  WORD("team"),  WORD("plan"),  WORD("sent"),
    WORD("paid"), WORD("wrong"), WORD("today"), WORD("again"), WORD("when"),  WORD("what"),
#undef WORD
};

// The generator is splitmix64.
static uint64_t next_random(uint64_t *state) {
    uint64_t value = *state += 0x9E3779B97F4A7C15;
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
}

static void append_shuffled_words(struct bench_scratch *scratch, size_t count, uint64_t random) {
    struct bytes *body = &scratch->body;
    if (!bytes_reserve(&scratch->words, count) || !bytes_reserve(body, count * sizeof *words)) {
        body->failed = true;
        return;
    }
    uint8_t *left = (uint8_t *)scratch->words.data;
    for (size_t i = 0; i < count; i++) {
        left[i] = (uint8_t)(i % COUNT_OF(words));
    }
    char *end = body->data + body->size;
    for (; count; count--) {
        const size_t pick = (next_random(&random) >> 32) * count >> 32;
        const struct word *word = &words[left[pick]];
        memcpy(end, word, sizeof *word);
        end += word->size;
        left[pick] = left[count - 1];
    }
    body->size = (size_t)(end - body->data);
}

struct str bench_input(struct bench_scratch *scratch, const struct bench_inputs *inputs, uint64_t number) {
    if (inputs->distinct_count) {
        number %= inputs->distinct_count;
    }
    if (inputs->lines) {
        return inputs->lines[number];
    }
    struct bytes *body = &scratch->body;
    bytes_clear(body);
    bytes_append(body, bytes_str(&inputs->before_words));
    uint64_t seed = inputs->seed;
    number += next_random(&seed);
    append_shuffled_words(scratch, inputs->word_count, next_random(&number));
    for (size_t i = 0; i < inputs->filler_count; i++) {
        bytes_append(body, STR(" a"));
    }
    bytes_append(body, bytes_str(&inputs->after_words));
    return body->failed ? STR("") : bytes_str(body);
}

// The questions have one length but differ, so that no server can answer them as one.
static void print_question(struct bytes *out, size_t number) {
    bytes_printf(out, "%s\"q%zu\":{\"type\":\"choice\",\"instructions\":\"Topic", number ? "," : "", number + 1);
    size_t left[QUESTION_WORDS] = {0, 1, 2, 3, 4, 5, 6};
    for (size_t count = QUESTION_WORDS; count; number /= count--) {
        bytes_append(out, (struct str){words[left[number % count]].text, words[left[number % count]].size});
        left[number % count] = left[count - 1];
    }
    bytes_append(out, STR("\",\"criteria\":{\"order\":null,\"card\":null,\"money\":null,\"other\":null}}"));
}

// Sets the input tokens that the server reports, 0 for none, or SIZE_MAX if it finds the request too long.
static bool probe(size_t *tokens, const struct bench_inputs *inputs, struct bench_client *client, struct error *error) {
    struct bench_scratch scratch = {0};
    const uint64_t number = UINT64_MAX - inputs->word_count; // one that the rounds never reach
    const int status = bench_client_post(client, bench_input(&scratch, inputs, number), error);
    bench_scratch_free(&scratch);
    const struct str response = bytes_str(&client->response);
    if (status != 200) {
        *tokens = SIZE_MAX;
        if (status) {
            error_set(error, ERROR_NETWORK, "%s answered %d: %.600s", client->target->url, status, response.data);
        }
        return inputs->word_count > MIN_WORDS && (status == 400 || status == 413 || status == 422);
    }
    struct arena arena = {0};
    const struct json *body = json_parse(response, (struct json_rules){1 << 20, true}, &arena, error);
    int64_t count = 0;
    *tokens = json_integer(&count, json_get(json_get(body, "usage"), "input_tokens")) && count > 0 ? (size_t)count : 0;
    arena_free(&arena);
    return true;
}

// Raises the count of words as far as `wanted` tokens allow, from the `tokens` that it gives now.
static bool fit_words(struct bench_inputs *inputs, size_t *tokens, size_t wanted, double tokens_per_word,
                      struct bench_client *client, struct error *error) {
    size_t fits = inputs->word_count;
    size_t too_many = wanted + 1;
    for (size_t i = 0; i < MAX_PROBES && *tokens < wanted && fits + 1 < too_many; i++) {
        const size_t guess = fits + max_size(1, (size_t)((double)(wanted - *tokens) / tokens_per_word));
        inputs->word_count = guess < too_many ? guess : (fits + too_many) / 2;
        size_t found;
        if (!probe(&found, inputs, client, error)) {
            return false;
        }
        if (found > *tokens && found != SIZE_MAX) {
            tokens_per_word = (double)(found - *tokens) / (double)(inputs->word_count - fits);
        }
        if (found > wanted || found <= *tokens) { // an unchanged count means that the server truncates
            too_many = inputs->word_count;
        } else {
            fits = inputs->word_count;
            *tokens = found;
        }
    }
    inputs->word_count = fits;
    return true;
}

// Where the next word would be several tokens, makes up the rest with "a", which is always one.
static bool fit_filler(struct bench_inputs *inputs, size_t *tokens, size_t wanted, struct bench_client *client,
                       struct error *error) {
    for (size_t i = 0; i < sizeof words->text && *tokens < wanted; i++) {
        inputs->filler_count++;
        size_t found;
        if (!probe(&found, inputs, client, error)) {
            return false;
        }
        if (found > wanted || found <= *tokens) {
            inputs->filler_count--;
            break;
        }
        *tokens = found;
    }
    return true;
}

bool bench_inputs_generate(struct bench_inputs *inputs, struct bench_shape shape, struct bench_client *client,
                           struct error *error) {
    inputs->seed = shape.seed;
    print_string_after(&inputs->before_words, "{\"model\":", str_of(shape.model));
    bytes_append(&inputs->before_words, STR(",\"state\":\"So"));
    bytes_append(&inputs->after_words, STR("\",\"questions\":{"));
    for (size_t i = 0; i < shape.questions; i++) {
        print_question(&inputs->after_words, i);
    }
    bytes_append(&inputs->after_words, STR("}}"));
    if (inputs->before_words.failed || inputs->after_words.failed) {
        return FAIL_MEMORY(error);
    }
    inputs->word_count = MIN_WORDS;
    const size_t wanted = shape.tokens * shape.questions;
    size_t tokens;
    if (!probe(&tokens, inputs, client, error)) {
        return false;
    }
    if (tokens > wanted) {
        return FAIL(error, ERROR_USAGE, "the smallest generated request has %.0f tokens a question: raise %s",
                    ceil((double)tokens / (double)shape.questions), option_name("tokens"));
    }
    if (tokens == 0) {
        inputs->word_count = max_size(shape.tokens, MIN_WORDS);
        return true;
    }
    const bool fitted = fit_words(inputs, &tokens, wanted, (double)shape.questions, client, error) &&
                        fit_filler(inputs, &tokens, wanted, client, error);
    inputs->tokens_per_question = (double)tokens / (double)shape.questions;
    return fitted;
}

bool bench_inputs_read(struct bench_inputs *inputs, const char *path, struct error *error) {
    struct str text;
    if (!file_read(&text, path, MAX_FILE_SIZE, &inputs->arena, error)) {
        return false;
    }
    size_t most = 1;
    for (size_t i = 1; i < text.size; i++) {
        most += text.data[i - 1] == '\n' && text.data[i] != '\n';
    }
    inputs->lines = ARENA_NEW(&inputs->arena, struct str, most);
    if (!inputs->lines) {
        return FAIL_MEMORY(error);
    }
    for (size_t at = 0; (at += strspn(text.data + at, " \t\r\n")) < text.size;) {
        const char *end = memchr(text.data + at, '\n', text.size - at);
        const size_t size = end ? (size_t)(end - text.data) - at : text.size - at;
        inputs->lines[inputs->distinct_count++] = (struct str){text.data + at, size};
        at += size;
    }
    return inputs->distinct_count || FAIL(error, ERROR_FILE, "%s holds no requests", path);
}

void bench_scratch_free(struct bench_scratch *scratch) {
    bytes_free(&scratch->body);
    bytes_free(&scratch->words);
}

void bench_inputs_free(struct bench_inputs *inputs) {
    bytes_free(&inputs->before_words);
    bytes_free(&inputs->after_words);
    arena_free(&inputs->arena);
}
