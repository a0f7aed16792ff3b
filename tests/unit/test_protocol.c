#include "unit.h"

#include <math.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "protocol/protocol.h"
#include "runtime/preparation.h"
#include "runtime/registry.h"

// JSON is written here with ' for ".
static char *unquoted(struct arena *arena, const char *text) {
    char *copy = arena_copy(arena, str_of(text));
    for (char *quote = copy; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    return copy;
}

static struct request accepted(struct arena *arena, const char *body) {
    struct request request;
    struct error error;
    if (!protocol_read_request(&request, str_of(unquoted(arena, body)), 0, arena, &error)) {
        fail_msg("%s: %s", body, error.message);
    }
    return request;
}

static void assert_refused(const char *body, const char *location, const char *type) {
    struct arena arena = {0};
    struct request request;
    struct error error;
    struct bytes out = {0};
    if (protocol_read_request(&request, str_of(unquoted(&arena, body)), 0, &arena, &error)) {
        fail_msg("accepted: %s", body);
    }
    assert_int_equal(protocol_print_error(&out, &error), 422);
    assert_contains(out.data, unquoted(&arena, arena_printf(&arena, "{'detail':[{'loc':['body'%s],'msg':", location)));
    assert_contains(out.data, unquoted(&arena, arena_printf(&arena, ",'type':'%s'}]}", type)));
    bytes_free(&out);
    arena_free(&arena);
}

#define ASKING(question) "{'state':'s','questions':{'q':" question "}}"
#define CHOICE(criteria) ASKING("{'type':'choice','criteria':" criteria "}")
#define SCORE(criteria) ASKING("{'type':'score','criteria':" criteria "}")
#define NOUL(criteria) ASKING("{'type':'noul','criteria':" criteria "}")
#define WITH(fields) "{" fields ",'questions':{'q':{'type':'noul','instructions':''}}}"
#define IMAGE "'data:image/png;base64,AA?A'"

static void each_fault_has_its_place_and_its_name(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"", "", "json_invalid"},
        {"{'state':", "", "json_invalid"},
        {"{'state':'a','state':'b'}", "", "json_invalid"},
        {"{'state':NaN}", "", "json_invalid"},
        {"{'state':'\\ud800'}", "", "json_invalid"},
        {"{'state':'\xFF'}", "", "json_invalid"},
        {"[]", "", "value_error"},
        {WITH("'x':1"), ",'state'", "missing"},
        {WITH("'state':null"), ",'state'", "value_error"},
        {WITH("'state':5"), ",'state'", "value_error"},
        {WITH("'state':'','model':5"), ",'model'", "value_error"},
        {"{'state':''}", ",'questions'", "missing"},
        {"{'state':'','questions':{}}", ",'questions'", "too_short"},
        {"{'state':'','questions':[1]}", ",'questions'", "value_error"},
        {"{'state':'','questions':{'':{'type':'noul'}}}", ",'questions',''", "too_short"},
        {ASKING("1"), ",'questions','q'", "value_error"},
        {ASKING("{}"), ",'questions','q','type'", "missing"},
        {ASKING("{'type':'box'}"), ",'questions','q'", "union_tag_invalid"},
        {ASKING("{'type':7}"), ",'questions','q'", "union_tag_invalid"},
        {ASKING("{'type':'noul','instructions':true}"), ",'questions','q','noul','instructions'", "value_error"},
        {ASKING("{'type':'choice'}"), ",'questions','q','choice','criteria'", "missing"},
        {CHOICE("{}"), ",'questions','q','choice','criteria'", "too_short"},
        {CHOICE("'a'"), ",'questions','q','choice','criteria'", "value_error"},
        {CHOICE("{'a':1}"), ",'questions','q','choice','criteria','a'", "value_error"},
        {CHOICE("['a',null]"), ",'questions','q','choice','criteria',1", "value_error"},
        {CHOICE("['a','bb','c','a']"), ",'questions','q','choice','criteria'", "value_error"},
        {SCORE("[]"), ",'questions','q','score','criteria'", "too_short"},
        {SCORE("{'0':'a'}"), ",'questions','q','score','criteria'", "value_error"},
        {SCORE("['a',null]"), ",'questions','q','score','criteria',1", "value_error"},
        {SCORE("['','','','','','','','','','','']"), ",'questions','q','score','criteria'", "too_long"},
        {ASKING("{'type':'noul'}"), ",'questions','q','noul'", "value_error"},
        {NOUL("{'true':null,'false':null}"), ",'questions','q','noul'", "value_error"},
        {NOUL("['a']"), ",'questions','q','noul','criteria'", "value_error"},
        {NOUL("{'yes':'a'}"), ",'questions','q','noul','criteria','yes'", "extra_forbidden"},
        {NOUL("{'true':'a','TRUE':'b'}"), ",'questions','q','noul','criteria','TRUE'", "value_error"},
        {ASKING("{'typ':'noul'}"), ",'questions','q','typ'", "extra_forbidden"},
        {ASKING("{'type':'noul','x':null}"), ",'questions','q','noul','x'", "extra_forbidden"},
        {WITH("'state':'','temperature':0"), ",'temperature'", "extra_forbidden"},
        {SCORE("[1,true]"), ",'questions','q','score','criteria',1", "value_error"},
        {NOUL("{'false':0}"), ",'questions','q','noul','criteria','false'", "value_error"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], cases[i][1], cases[i][2]);
    }
}

static void a_broken_image_is_blamed_where_it_stands(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {WITH("'state':'k','assets':{'k':{}}"), ",'assets','k'"},
        {WITH("'images':['AA?A']"), ",'images',0"},
        {WITH("'state':'','images':'AAAA'"), ",'images'"},
        {WITH("'state':'','videos':[1]"), ",'videos'"},
        {WITH("'state':{'image':" IMAGE "}"), ",'state','image'"},
        {WITH("'state':['a',{'image':" IMAGE "}]"), ",'state',1"},
        {WITH("'state':[{'type':'image_url','image_url':" IMAGE "}]"), ",'state',0"},
        {WITH("'state':[{'content':[1,{'type':'image_url','image_url':{'url':" IMAGE "}}]}]"),
         ",'state',0,'content',1"},
        {WITH("'state':{'messages':[{'content':[{'type':'image_url','image_url':" IMAGE "}]}]}"),
         ",'state','messages',0,'content',0"},
        {WITH("'image':" IMAGE), ",'image'"},
        {WITH("'state':[[[[[[[[[{'image':" IMAGE "}]]]]]]]]]"), ",'state',0,0,0,0,0,0,0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_refused(cases[i][0], cases[i][1], "value_error");
    }
    struct arena arena = {0};
    accepted(&arena, WITH("'state':{'image':'cat.png','photo':" IMAGE "},'images':[],'assets':{},'videos':null"));
    accepted(&arena, WITH("'state':" IMAGE));
    arena_free(&arena);
}

static void a_request_keeps_its_order(void **state) {
    (void)state;
    struct arena arena = {0};
    const struct request request =
        accepted(&arena, "\xEF\xBB\xBF{'state':[],'model':null,'seed':1,'questions':{"
                         "'z':{'type':'choice','criteria':{'b':null,'a':{'k':1}},'threshold':null},"
                         "'y':{'type':'choice','criteria':['b','a'],'instructions':null},"
                         "'x':{'type':'score','criteria':['low',['high']],'instructions':['i']},"
                         "'w\\u0000':{'type':'noul','criteria':{'True':'yes'}}}}");
    const struct question *questions = request.questions;
    assert_null(request.model.data);
    assert_int_equal(request.question_count, 4);
    assert_true(str_is(questions[0].options[0].name, "b") && !questions[0].options[0].description);
    assert_true(json_is(questions[0].options[1].description, JSON_OBJECT));
    assert_true(str_is(questions[1].options[1].name, "a") && !questions[1].instructions);
    assert_true(str_is(questions[2].options[1].name, "1") && json_is(questions[2].instructions, JSON_ARRAY));
    assert_true(str_equal(questions[3].id, STR("w\0")));
    assert_true(str_is(questions[3].options[0].name, "false") && !questions[3].options[0].description);
    assert_true(str_is(json_string(questions[3].options[1].description), "yes"));
    arena_free(&arena);
}

static const char *with_counts(struct arena *arena, size_t questions, size_t options) {
    struct bytes body = {0};
    for (size_t i = 0; i < questions; i++) {
        bytes_printf(&body, "%s'q%zu':{'type':'choice','criteria':", i ? "," : "{'state':'','questions':{", i);
        for (size_t option = 0; option < options; option++) {
            bytes_printf(&body, "%c'%zu':'d'", option ? ',' : '{', option);
        }
        bytes_append(&body, STR("}}"));
    }
    const char *text = arena_printf(arena, "%s}}", body.data);
    bytes_free(&body);
    return text;
}

static void counts_stop_at_their_limits(void **state) {
    (void)state;
    struct arena arena = {0};
    assert_int_equal(accepted(&arena, with_counts(&arena, 1024, 255)).questions[1023].option_count, 255);
    assert_refused(with_counts(&arena, 1025, 1), ",'questions'", "too_long");
    assert_refused(with_counts(&arena, 1, 256), ",'questions','q0','choice','criteria'", "too_long");
    arena_free(&arena);
}

static void the_hosted_names_mean_the_default_model(void **state) {
    (void)state;
    assert_true(registry_means_default_model((struct str){0}));
    assert_true(registry_means_default_model(STR("jev-latest")));
    assert_true(registry_means_default_model(STR("a/typesafe/jev-1.13.0")));
    assert_false(registry_means_default_model(STR("")));
    assert_false(registry_means_default_model(STR("jev-x/laya")));
    assert_false(registry_means_default_model(STR("jevcompat-no-such-model")));
}

static void assert_answered(const char *body, struct answer *items, int status, const char *part) {
    struct arena arena = {0};
    const struct request request = accepted(&arena, body);
    struct bytes out = {0};
    struct error error;
    const struct answers answers = {items, .input_tokens = 141};
    const struct error *fault = protocol_check_finite(&request, &answers, &error) ? NULL : &error;
    assert_int_equal(protocol_print_outcome(&out, &(struct outcome){&request, &answers, fault, .model = "m"}), status);
    assert_contains(out.data, unquoted(&arena, part));
    bytes_free(&out);
    arena_free(&arena);
}

#define ANSWER(...) (&(struct answer){.probabilities = (double[]){__VA_ARGS__}})

static void answers_follow_the_contract(void **state) {
    (void)state;
    struct answer items[] = {{(double[]){0.03, 0.97}, .dropped_state_tokens = 7},
                             {(double[]){0.7, 0.2, 0.1}, .dropped_state_tokens = 0},
                             {(double[]){0.1, 0.6, 0.3}, .dropped_state_tokens = 9, .lost_start = true}};
    assert_answered("{'state':'','questions':{'leak':{'type':'noul','instructions':''},"
                    "'cr\\new':{'type':'choice','criteria':['a','b','c']},"
                    "'risk':{'type':'score','criteria':['minor',{'k': 1.50},'critical']}}}",
                    items, 200,
                    "{'model':'m','answers':{'leak':{'type':'noul','noul':0.97},"
                    "'cr\\new':{'type':'choice','choice':'a','confidence':0.55,"
                    "'probabilities':{'a':0.7,'b':0.2,'c':0.1}},"
                    "'risk':{'type':'score','score':1.2,'confidence':0.4,"
                    "'legend':{'0':'minor','1':{'k':1.50},'2':'critical'},'probabilities':{'0':0.1,'1':0.6,'2':0.3}}},"
                    "'usage':{'input_tokens':141,'output_tokens':0},"
                    "'x_truncated':{'leak':{'state_tokens_dropped':7,'cut_from':'end'},"
                    "'risk':{'state_tokens_dropped':9,'cut_from':'start'}}}");
    assert_answered(CHOICE("['a']"), ANSWER(1), 200, "'confidence':1,'probabilities':{'a':1}}},");
    assert_answered(SCORE("['a']"), ANSWER(1), 200, "'score':0,'confidence':1,");
    assert_answered(SCORE("['a','b']"), ANSWER(0.25, 0.75), 200, "'score':0.75,'confidence':0.5,");
    assert_answered(SCORE("['a','b','c']"), ANSWER(0.5, 0, 0.5), 200, "'score':1,'confidence':0,");
}

static void what_is_derived_follows_from_what_is_printed(void **state) {
    (void)state;
    assert_answered(CHOICE("['a','b']"), ANSWER(0.5 - 1e-12, 0.5 + 1e-12), 200, "'choice':'a','confidence':0,");
    assert_answered(CHOICE("['a','b']"), ANSWER(1.0 / 3, 2.0 / 3), 200,
                    "'confidence':0.333333334,'probabilities':{'a':0.333333333,'b':0.666666667}");
    assert_answered(CHOICE("['a','b','c','d']"), ANSWER(1.001, -0.001, 5e-324, 1.23456789e-40), 200,
                    "{'a':1,'b':0,'c':0,'d':1.23456789e-40}");
    assert_answered(CHOICE("['a','b']"), ANSWER(NAN, 0.5), 500, "{'detail':{'error_type':'internal_error',");
}

static void each_kind_of_error_has_its_status(void **state) {
    (void)state;
    static const struct {
        enum error_kind kind;
        int status;
        const char *type;
    } cases[] = {
        {ERROR_USAGE, 400, "api_usage_error"},   {ERROR_TOO_MANY_TOKENS, 400, "max_tokens_exceeded"},
        {ERROR_CANCELLED, 499, "cancelled"},     {ERROR_MEMORY, 500, "internal_error"},
        {ERROR_UNAVAILABLE, 503, "unavailable"}, {ERROR_DEADLINE, 504, "timeout"},
        {ERROR_OVERLOADED, 529, "overloaded"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct arena arena = {0};
        struct bytes out = {0};
        struct error error;
        error_set(&error, cases[i].kind, "a \"b\"");
        assert_int_equal(protocol_print_error(&out, &error), cases[i].status);
        const char *body = arena_printf(&arena, "{'detail':{'error_type':'%s','message':'a \\'b\\''}}", cases[i].type);
        assert_string_equal(out.data, unquoted(&arena, body));
        bytes_free(&out);
        arena_free(&arena);
    }
}

static void spans_are_measured_before_they_are_printed(void **state) {
    (void)state;
    enum { SPAN_COUNT = 8000 };
    char label[256];
    memset(label, '\1', sizeof label);
    const struct question_option option = {.name = {label, sizeof label}};
    const struct question question = {STR("q"), QUESTION_SPAN, .options = &option, .option_count = 1};
    const struct request request = {.questions = &question, .question_count = 1};
    static struct span spans[SPAN_COUNT];
    for (size_t i = 0; i < SPAN_COUNT; i++) {
        spans[i] = (struct span){.start = 4 * i, .end = 4 * i + 3, .text = STR("a\"b"), .probability = 1.0 / 3};
    }
    struct answer answer = {(double[]){1}, .spans = spans, .span_count = SPAN_COUNT};
    const struct decision decision = {.request = &request, .answers.items = &answer};
    struct bytes out = {0};
    protocol_print_answers(&out, "m", &request, &decision.answers);
    struct error error;
    size_t bytes = 0;
    assert_true(body_check_labels(&bytes, &decision, &error));
    assert_in_range(bytes, out.size, out.size + out.size / 100);
    assert_false(body_check_labels(&bytes, &decision, &error));
    assert_contains(error.message, "16 MiB");
    bytes_free(&out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_fault_has_its_place_and_its_name),
        cmocka_unit_test(a_broken_image_is_blamed_where_it_stands),
        cmocka_unit_test(a_request_keeps_its_order),
        cmocka_unit_test(counts_stop_at_their_limits),
        cmocka_unit_test(the_hosted_names_mean_the_default_model),
        cmocka_unit_test(answers_follow_the_contract),
        cmocka_unit_test(what_is_derived_follows_from_what_is_printed),
        cmocka_unit_test(each_kind_of_error_has_its_status),
        cmocka_unit_test(spans_are_measured_before_they_are_printed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
