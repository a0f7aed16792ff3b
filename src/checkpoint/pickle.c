#include "checkpoint/pickle.h"

#include "checkpoint/names.h"

enum { MAX_NAME_SIZE = 128, MAX_OPEN_MARKS = 256 };

// The allow-list, named as in Python's pickletools.
enum opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    NEWOBJ = 0x81,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8A,
    SHORT_BINUNICODE = 0x8C,
    EMPTY_SET = 0x8F,
    ADDITEMS = 0x90,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

struct machine {
    struct str rest;
    struct pickle_value stack;
    struct pickle_value memo;
    uint32_t marks[MAX_OPEN_MARKS];
    size_t mark_count;
    bool (*is_allowed)(struct str name);
    struct arena *arena;
    struct error *error;
};

static bool refuse(const struct machine *machine, const char *fault) {
    return FAIL(machine->error, ERROR_FILE, "its pickle is damaged: %s", fault);
}

static bool take(struct str *bytes, struct machine *machine, uint64_t size) {
    if (size > machine->rest.size) {
        return refuse(machine, "it is cut short");
    }
    *bytes = (struct str){machine->rest.data, size};
    machine->rest = (struct str){machine->rest.data + size, machine->rest.size - size};
    return true;
}

static uint64_t little_endian(struct str bytes) {
    uint64_t value = 0;
    for (size_t i = bytes.size; i > 0; i--) {
        value = value << 8 | (uint8_t)bytes.data[i - 1];
    }
    return value;
}

static bool take_number(uint64_t *value, struct machine *machine, size_t size) {
    struct str bytes = {0};
    const bool ok = take(&bytes, machine, size);
    *value = little_endian(bytes);
    return ok;
}

static bool take_counted(struct str *bytes, struct machine *machine, size_t length_size) {
    uint64_t size;
    return take_number(&size, machine, length_size) && take(bytes, machine, size);
}

static bool take_line(struct str *line, struct machine *machine) {
    const char *end = memchr(machine->rest.data, '\n', machine->rest.size);
    struct str line_end;
    return take(line, machine, end ? (size_t)(end - machine->rest.data) : SIZE_MAX) && take(&line_end, machine, 1);
}

static bool append(struct machine *machine, struct pickle_value *list, struct pickle_value *item) {
    if (list->count == list->capacity) {
        list->capacity = list->capacity ? 2 * list->capacity : 2;
        struct pickle_value **items = ARENA_NEW(machine->arena, struct pickle_value *, list->capacity);
        if (!items) {
            return FAIL_MEMORY(machine->error);
        }
        for (size_t i = 0; i < list->count; i++) {
            items[i] = list->items[i];
        }
        list->items = items;
    }
    list->items[list->count++] = item;
    return true;
}

// Counts the stack's values above the innermost mark.
static size_t count_reachable(const struct machine *machine) {
    return machine->stack.count - (machine->mark_count ? machine->marks[machine->mark_count - 1] : 0);
}

static bool require(const struct machine *machine, size_t count) {
    return count_reachable(machine) >= count || refuse(machine, "a step lacks its operands");
}

static struct pickle_value *peek(const struct machine *machine, size_t depth) {
    return machine->stack.items[machine->stack.count - 1 - depth];
}

static bool move_top(struct machine *machine, struct pickle_value *container, size_t count) {
    machine->stack.count -= (uint32_t)count;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        ok = append(machine, container, machine->stack.items[machine->stack.count + i]);
    }
    return ok;
}

// The value takes the stack's top `count` as its items.
static bool push(struct machine *machine, struct pickle_value value, size_t count) {
    struct pickle_value *made = ARENA_NEW(machine->arena, struct pickle_value, 1);
    if (!made) {
        return FAIL_MEMORY(machine->error);
    }
    *made = value;
    return require(machine, count) && move_top(machine, made, count) && append(machine, &machine->stack, made);
}

static bool push_kind(struct machine *machine, enum pickle_kind kind, size_t count) {
    return push(machine, (struct pickle_value){.kind = kind}, count);
}

static bool push_text(struct machine *machine, enum pickle_kind kind, size_t length_size) {
    struct str text;
    return take_counted(&text, machine, length_size) &&
           push(machine, (struct pickle_value){.kind = kind, .text = text}, 0);
}

static bool push_integer(struct machine *machine, struct str bytes, bool is_signed) {
    if (bytes.size > sizeof(int64_t)) {
        return push_kind(machine, PICKLE_OPAQUE, 0);
    }
    uint64_t bits = little_endian(bytes);
    if (is_signed && bytes.size > 0 && bytes.size < sizeof bits && bytes.data[bytes.size - 1] & 0x80) {
        bits |= UINT64_MAX << 8 * bytes.size;
    }
    return push(machine, (struct pickle_value){.kind = PICKLE_INTEGER, .integer = (int64_t)bits}, 0);
}

static bool push_float(struct machine *machine, uint64_t swapped_bits) {
    const uint64_t bits = __builtin_bswap64(swapped_bits);
    struct pickle_value value = {.kind = PICKLE_FLOAT};
    memcpy(&value.real, &bits, sizeof bits);
    return push(machine, value, 0);
}

static bool push_name(struct machine *machine, struct str module, struct str member) {
    if (module.size + member.size > MAX_NAME_SIZE || !is_printable(module) || !is_printable(member)) {
        return refuse(machine, "a name is too long or not printable");
    }
    const char *name =
        arena_printf(machine->arena, "%.*s.%.*s", (int)module.size, module.data, (int)member.size, member.data);
    if (!name) {
        return FAIL_MEMORY(machine->error);
    }
    if (!machine->is_allowed(str_of(name))) {
        return FAIL(machine->error, ERROR_FILE, "its pickle asks for %s, which is neither a tensor nor plain data",
                    name);
    }
    return push(machine, (struct pickle_value){.kind = PICKLE_NAME, .text = str_of(name)}, 0);
}

static bool push_stacked_name(struct machine *machine) {
    if (!require(machine, 2)) {
        return false;
    }
    const struct pickle_value *module = peek(machine, 1);
    const struct pickle_value *member = peek(machine, 0);
    machine->stack.count -= 2;
    return module->kind == PICKLE_TEXT && member->kind == PICKLE_TEXT ? push_name(machine, module->text, member->text)
                                                                      : refuse(machine, "a name is not text");
}

// The mappings of `collections` are made empty and then filled as a dict is.
static bool push_call(struct machine *machine) {
    if (!require(machine, 2)) {
        return false;
    }
    if (peek(machine, 1)->kind != PICKLE_NAME || peek(machine, 0)->kind != PICKLE_LIST) {
        return refuse(machine, "a call is not a name and its arguments");
    }
    if (str_starts_with(peek(machine, 1)->text, "collections.")) {
        machine->stack.count -= 2;
        return push_kind(machine, PICKLE_DICT, 0);
    }
    return push_kind(machine, PICKLE_CALL, 2);
}

static bool open_mark(struct machine *machine) {
    if (machine->mark_count == MAX_OPEN_MARKS) {
        return FAIL(machine->error, ERROR_FILE, "its pickle nests deeper than %d", MAX_OPEN_MARKS);
    }
    machine->marks[machine->mark_count++] = machine->stack.count;
    return true;
}

static bool close_mark(size_t *count, struct machine *machine) {
    if (machine->mark_count == 0) {
        return refuse(machine, "a step lacks its mark");
    }
    *count = count_reachable(machine);
    machine->mark_count--;
    return true;
}

static bool fill(struct machine *machine, enum pickle_kind kind, size_t count) {
    if (!require(machine, count + 1)) {
        return false;
    }
    struct pickle_value *container = peek(machine, count);
    return container->kind == kind && (kind != PICKLE_DICT || count % 2 == 0)
               ? move_top(machine, container, count)
               : refuse(machine, "items do not suit their container");
}

// Python numbers its memo entries in order.
static bool remember(struct machine *machine, uint64_t index) {
    return require(machine, 1) && (index == machine->memo.count ? append(machine, &machine->memo, peek(machine, 0))
                                                                : refuse(machine, "its memo is out of order"));
}

static bool recall(struct machine *machine, uint64_t index) {
    return machine->memo.items && index < machine->memo.count
               ? append(machine, &machine->stack, machine->memo.items[index])
               : refuse(machine, "it recalls what it never held");
}

// An object's attributes, such as a state dict's versions, are not wanted.
static bool drop_state(struct machine *machine) {
    const bool ok = require(machine, 2);
    machine->stack.count -= ok;
    return ok;
}

static bool run_step(struct machine *machine, uint8_t opcode) {
    uint64_t number;
    size_t count;
    struct str bytes;
    struct str member;
    switch (opcode) {
    case PROTO:
    case FRAME:
        return take(&bytes, machine, opcode == PROTO ? 1 : 8);
    case NONE:
        return push_kind(machine, PICKLE_NONE, 0);
    case NEWTRUE:
    case NEWFALSE:
        return push(machine, (struct pickle_value){.kind = PICKLE_BOOL, .integer = opcode == NEWTRUE}, 0);
    case BININT1:
    case BININT2:
        return take(&bytes, machine, opcode == BININT1 ? 1 : 2) && push_integer(machine, bytes, false);
    case BININT:
        return take(&bytes, machine, 4) && push_integer(machine, bytes, true);
    case LONG1:
        return take_counted(&bytes, machine, 1) && push_integer(machine, bytes, true);
    case BINFLOAT:
        return take_number(&number, machine, 8) && push_float(machine, number);
    case BINUNICODE:
    case SHORT_BINUNICODE:
        return push_text(machine, PICKLE_TEXT, opcode == BINUNICODE ? 4 : 1);
    case BINBYTES:
    case SHORT_BINBYTES:
        return push_text(machine, PICKLE_OPAQUE, opcode == BINBYTES ? 4 : 1);
    case MARK:
        return open_mark(machine);
    case EMPTY_TUPLE:
    case EMPTY_LIST:
    case EMPTY_SET:
        return push_kind(machine, PICKLE_LIST, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return push_kind(machine, PICKLE_LIST, (size_t)opcode - TUPLE1 + 1);
    case TUPLE:
        return close_mark(&count, machine) && push_kind(machine, PICKLE_LIST, count);
    case APPEND:
        return fill(machine, PICKLE_LIST, 1);
    case APPENDS:
    case ADDITEMS:
        return close_mark(&count, machine) && fill(machine, PICKLE_LIST, count);
    case EMPTY_DICT:
        return push_kind(machine, PICKLE_DICT, 0);
    case SETITEM:
        return fill(machine, PICKLE_DICT, 2);
    case SETITEMS:
        return close_mark(&count, machine) && fill(machine, PICKLE_DICT, count);
    case GLOBAL:
        return take_line(&bytes, machine) && take_line(&member, machine) && push_name(machine, bytes, member);
    case STACK_GLOBAL:
        return push_stacked_name(machine);
    case REDUCE:
    case NEWOBJ:
        return push_call(machine);
    case BUILD:
        return drop_state(machine);
    case BINPERSID:
        return push_kind(machine, PICKLE_PERSISTENT, 1);
    case BINPUT:
    case LONG_BINPUT:
        return take_number(&number, machine, opcode == BINPUT ? 1 : 4) && remember(machine, number);
    case MEMOIZE:
        return remember(machine, machine->memo.count);
    case BINGET:
    case LONG_BINGET:
        return take_number(&number, machine, opcode == BINGET ? 1 : 4) && recall(machine, number);
    default:
        return FAIL(machine->error, ERROR_FILE, "its pickle has opcode 0x%02X, which builds no tensor or plain data",
                    opcode);
    }
}

static bool run(struct machine *machine) {
    for (size_t step = 0; step < PICKLE_MAX_STEPS; step++) {
        uint64_t opcode;
        if (!take_number(&opcode, machine, 1)) {
            return false;
        }
        if (opcode == STOP) {
            return require(machine, 1);
        }
        if (!run_step(machine, (uint8_t)opcode)) {
            return false;
        }
    }
    return FAIL(machine->error, ERROR_FILE, "its pickle has more than %d steps", PICKLE_MAX_STEPS);
}

const struct pickle_value *pickle_parse(struct str contents, bool (*is_allowed)(struct str name), struct arena *arena,
                                        struct error *error) {
    struct machine machine = {.rest = contents, .is_allowed = is_allowed, .arena = arena, .error = error};
    return run(&machine) ? peek(&machine, 0) : NULL;
}
