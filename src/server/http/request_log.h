// Prints one line for each request.
#pragma once

#include "server/http/log_writer.h"
#include "server/http/options.h"
#include "server/http/reply.h"

void request_log_write(struct log_writer *log, enum log_format format, const struct record *record);
