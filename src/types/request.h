// A validated request, in any dialect. It borrows from its parsed body.
#pragma once

#include <stddef.h>

#include "base/error.h"
#include "base/str.h"

struct json;

enum question_kind { QUESTION_CHOICE, QUESTION_SCORE, QUESTION_NOUL, QUESTION_SET, QUESTION_SPAN };

// The shapes of body that src/protocol reads. A single question may have 256 options, with names repeated, and its
// levels have no descriptions; its state is any JSON, or NULL.
enum dialect { DIALECT_STANDARD, DIALECT_SINGLE_QUESTION };

enum { REQUEST_MAX_QUESTIONS = 1024, QUESTION_MAX_OPTIONS = 255, QUESTION_MAX_LEVELS = 10 };

// A choice's option or a label; a score's level, named "0", "1", ...; or a noul's side, named "false" and then "true".
// A level that was sent as a number is described by that number's text.
struct question_option {
    struct str name;
    const struct json *description; // a string, an object or an array; NULL if absent or null
};

struct question {
    struct str id;
    enum question_kind kind;
    const struct json *instructions; // a string, an object or an array; NULL if absent or null
    const struct question_option *options;
    size_t option_count;       // 2 for a noul
    const struct json *fields; // the question's whole object, for a model's own fields
};

enum { REQUEST_MAX_IMAGES = 64, REQUEST_MAX_IMAGE_SPOTS = 4096 };

struct request_image {
    struct str file; // PNG, JPEG or WebP, not yet checked. Empty if there is a `part`, or if `url` is no data URL
    struct str part; // the name of the attachment that holds the file; otherwise empty
    struct str url;  // as it was sent, for a single question's prepared images; otherwise empty
    struct error_step path[ERROR_PATH_DEPTH]; // where the body carries it
    size_t path_depth;
};

enum image_place { IMAGE_BEFORE_STATE, IMAGE_IN_STATE, IMAGE_IN_QUESTION };

// Where an image stands. An asset stands wherever its key occurs; any other image stands once.
struct image_spot {
    size_t image;
    enum image_place place;
    size_t question; // for IMAGE_IN_QUESTION
    // The text that the image's number may replace: this very occurrence of an asset's key, inside one of the body's
    // strings, or the base64 of an image inside the state's data. Empty for an image that leaves no text behind.
    struct str key;
    const struct json *item; // the state's value that is the image, or a block around it; NULL for an asset or a list
};

struct request {
    struct str model;         // data is NULL if absent
    const struct json *state; // a string, an object or an array
    const struct question *questions;
    size_t question_count;
    const struct json *fields; // the whole body, for a model's own fields
    enum dialect dialect;

    // The state and the questions are as they were sent, with the images in them: see models/common/image_text.h. A
    // state that was left out beside an image is "".
    const struct request_image *images; // in the order of their first spots
    size_t image_count;
    const struct image_spot *spots; // those before the state, in the state, then in each question; left to right
    size_t spot_count;
};

static inline const char *question_kind_name(enum question_kind kind) {
    static const char *const names[] = {"choice", "score", "noul", "set", "span"};
    return names[kind];
}

// Returns whether the options are labels, of which any number may apply to the state or to each of its words.
static inline bool question_has_labels(const struct question *question) {
    return question->kind == QUESTION_SET || question->kind == QUESTION_SPAN;
}

// Gives the error the path of one of the question's members. Returns false.
static inline bool question_blame(const struct question *question, const char *member, struct error *error) {
    error_at_name(error, STR("questions"));
    error_at_name(error, question->id);
    error_at_name(error, str_of(question_kind_name(question->kind)));
    error_at_name(error, str_of(member));
    return false;
}

// Gives the error the code and the path of a question of a kind that the model does not answer. Returns false.
static inline bool question_blame_kind(const struct question *question, struct error *error) {
    error->code = "union_tag_invalid";
    error_at_name(error, STR("questions"));
    error_at_name(error, question->id);
    return false;
}

// Gives the error the image's path. Returns false.
static inline bool request_image_blame(const struct request_image *image, struct error *error) {
    memcpy(error->path, image->path, sizeof error->path);
    error->path_depth = image->path_depth;
    return false;
}
