// The limit on open files, which servers and their clients raise.
#pragma once

#include <stddef.h>

// Raises this process's limit on open files towards `wanted`, and returns how many of those it then allows.
size_t descriptors_allow(size_t wanted);
