// OmniJev's files: the adapter, its tokenizer and two new embedding rows, and the heads.
#include <math.h>

#include "base/numbers.h"
#include "models/common/base_model.h"
#include "models/common/extras.h"
#include "models/common/files.h"
#include "models/omnijev/omnijev.h"

#define META_FILE "head_meta.json"
#define MARKERS_FILE "new_tok_emb.pt"

enum { MIN_IMAGE_PIXELS = 256 * 256, MAX_IMAGE_PIXELS = 768 * 28 * 28 };

static const struct decoder_style style = {
    .opening = "<|im_start|>user\n", .after_state = "", .max_len = 8192, .has_own_tokenizer = true};

// Earlier releases have other heads, which these switches name.
static void read_meta(struct omnijev *omnijev, struct settings_scope meta) {
    static const char *const switches[] = {"lm_feats", "ordinal"};
    settings_choice(meta, "norm", (const char *const[]){"softmax", NULL});
    for (size_t i = 0; i < COUNT_OF(switches); i++) {
        if (!settings_flag(meta, switches[i], true)) {
            settings_refuse(meta, switches[i], "and onepass runs only the heads of v1.1, where it is true");
        }
    }
    const double general = settings_positive(meta, "temperature", 1);
    const struct settings_scope temperatures = settings_child(meta, "temperatures");
    for (enum question_kind kind = QUESTION_CHOICE; kind <= QUESTION_NOUL; kind++) {
        omnijev->temperatures[kind] = settings_positive(temperatures, question_kind_name(kind), general);
    }
    const struct settings_scope biases = settings_child(meta, "biases");
    const struct json *bias = json_get_set(biases.object, "noul");
    if (bias && !(json_number(&omnijev->noul_bias, bias) && isfinite(omnijev->noul_bias))) {
        settings_refuse(biases, "noul", "but must be a number");
    }
}

// The markers' rows end the embedding, so the base's unused rows have no share in a word's probability.
static bool read_markers(struct omnijev *omnijev, struct layout *layout, struct error *error) {
    omnijev->option_start = tokenizer_id_of(layout->tokenizer, STR("<|opt|>"));
    omnijev->option_end = tokenizer_id_of(layout->tokenizer, STR("<|/opt|>"));
    const size_t size = tokenizer_id_limit(layout->tokenizer);
    if (omnijev->option_start <= 0 || (size_t)omnijev->option_start + 2 != size ||
        (size_t)omnijev->option_end + 1 != size) {
        return FAIL(error, ERROR_FILE, "tokenizer.json must end with the tokens <|opt|> and <|/opt|>");
    }
    layout->net.qwen35.vocabulary_size = size;
    layout->imports[0] = (struct tensor_import){MARKERS_FILE, "", "embed_tokens.weight", size - 2};
    return true;
}

static bool open_model(struct layout *layout, struct origin origin, struct layout_options options,
                       struct settings *settings) {
    static const char *const on_host[] = {"head.score.",    "head.abstain.", "head.feat.",
                                          "head.feat_lin.", "head.log_tau",  NULL};
    struct omnijev *omnijev = ARENA_NEW(settings->arena, struct omnijev, 1);
    struct settings_scope meta;
    if (!(omnijev || FAIL_MEMORY(settings->error)) || !files_read_config(&meta, origin.source, META_FILE, settings)) {
        return false;
    }
    read_meta(omnijev, meta);
    layout->adapter = "";
    const bool has_base =
        !settings->failed && base_model_open(layout, origin, "adapter_config.json", &qwen35_4b_base, settings);
    struct decoder *decoder = has_base ? decoder_open(layout, origin.source, &style, options, settings) : NULL;
    if (!decoder || !decoder_check_chat_tokens(layout, settings->error) ||
        !read_markers(omnijev, layout, settings->error) || !vision_open(layout, layout->base, "", options, settings)) {
        return false;
    }
    decoder->own = omnijev;
    layout->image_rule = (struct image_rule){MIN_IMAGE_PIXELS, MAX_IMAGE_PIXELS};
    layout->imports[1] = (struct tensor_import){.file = "head.pt", .from = "", .to = "head."};
    layout->imports[2] = (struct tensor_import){.file = "ord.pt", .from = "", .to = "ord."};
    layout->net.unused = on_host;
    layout->net.head = (struct head_spec){.projection_count = PROJECTIONS, .log_probabilities = true};
    return layout->net.images == IMAGES_VISION_ENCODER ||
           FAIL(settings->error, ERROR_USAGE, "OmniJev needs images, and would read only text%s",
                layout->why_text_only ? layout->why_text_only : "");
}

static bool declare_projection(struct head_projection *projection, const struct weights *weights, const char *name,
                               size_t outputs, struct arena *arena, struct error *error) {
    const char *first = arena_printf(arena, "%s.0", name);
    const char *second = arena_printf(arena, "%s.2", name);
    const char *bias = arena_printf(arena, "%s.0.bias", name);
    if (!first || !second || !bias) {
        return FAIL_MEMORY(error);
    }
    const size_t index = weights_find(weights, bias);
    const size_t width = index < weights_count(weights) ? tensor_count(weights_at(weights, index)) : 0;
    *projection = (struct head_projection){.hidden = {first, width, true},
                                           .activation = ACTIVATION_GELU,
                                           .outputs = {{second, outputs ? outputs : width, true}}};
    return (width > 0 && width <= MAX_HEAD_WIDTH) ||
           FAIL(error, ERROR_FILE, "the heads need a tensor %s of 1 to %d values", bias, MAX_HEAD_WIDTH);
}

// The features reach the logit through linear maps alone, which are folded into one.
static bool read_last_layers(struct omnijev *omnijev, const struct weights *weights, struct arena *arena,
                             struct error *error) {
    const size_t width = omnijev->width;
    const float *score_bias, *feature, *feature_bias, *direct, *direct_bias, *abstain_bias, *log_taus;
    const struct host_tensor tensors[] = {
        {&omnijev->score, "head.score.weight", width},
        {&score_bias, "head.score.bias", 1},
        {&feature, "head.feat.weight", width * OPTION_FEATURES},
        {&feature_bias, "head.feat.bias", width},
        {&direct, "head.feat_lin.weight", OPTION_FEATURES},
        {&direct_bias, "head.feat_lin.bias", 1},
        {&omnijev->abstain, "head.abstain.weight", width},
        {&abstain_bias, "head.abstain.bias", 1},
        {&log_taus, "head.log_tau", 3},
    };
    if (!files_read_tensors(tensors, COUNT_OF(tensors), "", weights, arena, error)) {
        return false;
    }
    omnijev->bias = (double)*score_bias + *direct_bias;
    for (size_t i = 0; i < OPTION_FEATURES; i++) {
        omnijev->feature_weights[i] = direct[i];
    }
    for (size_t j = 0; j < width; j++) {
        omnijev->bias += (double)omnijev->score[j] * feature_bias[j];
        for (size_t i = 0; i < OPTION_FEATURES; i++) {
            omnijev->feature_weights[i] += (double)omnijev->score[j] * feature[j * OPTION_FEATURES + i];
        }
    }
    omnijev->abstain_bias = *abstain_bias;
    omnijev->taus[QUESTION_NOUL] = exp((double)log_taus[0]);
    omnijev->taus[QUESTION_CHOICE] = exp((double)log_taus[1]);
    return true;
}

static bool read_weights(struct layout *layout, const struct weights *weights, struct arena *arena,
                         struct error *error) {
    struct omnijev *omnijev = (struct omnijev *)((const struct decoder *)layout->details)->own;
    struct head_projection *projections = layout->net.head.projections;
    if (!declare_projection(&projections[PROJECTION_OPTION], weights, "head.opt", 0, arena, error)) {
        return false;
    }
    omnijev->width = projections[PROJECTION_OPTION].hidden.width;
    return declare_projection(&projections[PROJECTION_QUESTION], weights, "head.que", omnijev->width, arena, error) &&
           declare_projection(&projections[PROJECTION_POSITION], weights, "ord.z", 1, arena, error) &&
           declare_projection(&projections[PROJECTION_CUT], weights, "ord.cut", 1, arena, error) &&
           read_last_layers(omnijev, weights, arena, error);
}

static bool add_extras(struct decision *decision, const struct layout *layout, const struct route *route) {
    (void)layout;
    (void)route;
    const struct omnijev_question *asked = decision->progress;
    bool ok = true;
    for (size_t i = 0; ok && i < decision->request->question_count; i++) {
        ok = decision->request->questions[i].kind != QUESTION_CHOICE ||
             extras_add_number(&decision->answers.items[i].extras, decision->arena, "abstain", asked[i].abstain);
    }
    return ok;
}

static bool recognise(bool *matches, struct source *source, struct error *error) {
    return source_has(matches, source, MARKERS_FILE, error);
}

static const struct known_model known_models[] = {
    {"omnijev", "tinnel123/OmniJev", "ffe5f436eaf22e20e2f041f8e74e121fd057a6cb",
     .description = "OmniJev v1.1, for questions about one image, on Qwen3.5-4B", .megabytes = 290,
     .base = &qwen35_4b_base},
    {0},
};

const struct family omnijev_family = {
    .name = "omnijev",
    .description = "An OmniJev adapter",
    .own_files = {META_FILE, "head.pt"},
    .known_models = known_models,
    .own_keys = (const char *const[]){"region", NULL},
    .takes_state_images = true,
    .recognise = recognise,
    .open = open_model,
    .read_weights = read_weights,
    .prepare = omnijev_prepare,
    .finish = omnijev_finish,
    .add_extras = add_extras,
};
