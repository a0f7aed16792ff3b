#include <onepass.h>
#include <stdio.h>
int main(int argc, char **argv) {
    onepass_options options = {.size = sizeof options, .models = (const char **)argv + 1, .model_count = argc - 1};
    onepass_error error;
    onepass *session = onepass_open(&options, &error);
    const char *request = "{\"state\": \"I was charged twice.\", \"questions\": {\"topic\": {\"type\": \"choice\","
                          "\"instructions\": \"What is this about?\", \"criteria\": [\"billing\", \"shipping\"]}}}";
    const char *reply = session ? onepass_ask(session, request, NULL) : error.message;
    return !reply || puts(reply) < 0 || !session;
}
