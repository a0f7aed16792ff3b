#include "dataset/table/encoding.h"

#include "base/numbers.h"

struct signature {
    const char *bytes;
    size_t size;
    const char *meaning;
};

#define SIGNATURE(bytes, meaning)                                                                                      \
    { bytes, sizeof(bytes) - 1, meaning }

static const char *meaning_of(struct str start, const struct signature *signatures, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (start.size >= signatures[i].size && memcmp(start.data, signatures[i].bytes, signatures[i].size) == 0) {
            return signatures[i].meaning;
        }
    }
    return NULL;
}

const char *encoding_of_mark(struct str start) {
    static const struct signature marks[] = {
        SIGNATURE("\xFF\xFE\0\0", "UTF-32LE"), SIGNATURE("\0\0\xFE\xFF", "UTF-32BE"), SIGNATURE("\xFF\xFE", "UTF-16LE"),
        SIGNATURE("\xFE\xFF", "UTF-16BE"),     SIGNATURE("\xEF\xBB\xBF", "UTF-8"),
    };
    return meaning_of(start, marks, COUNT_OF(marks));
}

bool refuse_binary(struct str start, struct error *error) {
    static const struct signature kinds[] = {
        SIGNATURE("PK\3\4", "a workbook or a ZIP archive; save the sheet as CSV"),
        SIGNATURE("\xD0\xCF\x11\xE0", "an Excel 97 workbook; save the sheet as CSV"),
        SIGNATURE("\x1F\x8B", "compressed with gzip; unpack it, or pipe it through zcat and give - as the input"),
        SIGNATURE("\x28\xB5\x2F\xFD", "compressed with zstd; unpack it first"),
        SIGNATURE("PAR1\x15", "a Parquet file; export it as CSV or JSON Lines"),
        SIGNATURE("%PDF-", "a PDF, not a table"),
        SIGNATURE("\x89PNG", "an image; give its folder"),
        SIGNATURE("\xFF\xD8\xFF", "an image; give its folder"),
    };
    const char *kind = meaning_of(start, kinds, COUNT_OF(kinds));
    return !kind || FAIL(error, ERROR_USAGE, "it is %s", kind);
}
