#include "dataset/table/csv_table.h"

#include "base/numbers.h"
#include "base/option_names.h"

enum { SAMPLE_RECORDS = 64, MAX_SAMPLE_SIZE = 4 << 20 };

// The first records of the file, as one delimiter splits them.
struct sample {
    struct csv_dialect dialect;
    struct csv_record records[SAMPLE_RECORDS];
    size_t count;
};

static bool take_sample(struct sample *sample, struct text_file *file, struct arena *arena, struct error *error) {
    if (!text_file_rewind(file, error)) {
        return false;
    }
    for (size_t size = 0; sample->count < SAMPLE_RECORDS && size < MAX_SAMPLE_SIZE; sample->count++) {
        struct csv_record *record = &sample->records[sample->count];
        if (!csv_next(record, file, sample->dialect, arena, error)) {
            return false;
        }
        if (!record->line) {
            break;
        }
        for (size_t i = 0; i < record->count; i++) {
            record->cells[i] = str_trim(record->cells[i]);
            size += record->cells[i].size;
        }
    }
    return true;
}

static bool has_names(const struct csv_record *record, const struct csv_options *options) {
    bool found = options->any_of_count == 0;
    for (size_t i = 0; i < options->any_of_count; i++) {
        found |= names_find(record->cells, record->count, options->any_of[i]) != NAME_ABSENT;
    }
    for (size_t i = 0; found && i < options->needed_count; i++) {
        found = names_find(record->cells, record->count, options->needed[i]) != NAME_ABSENT;
    }
    return found;
}

static size_t filled_cells(const struct csv_record *record) {
    size_t filled = 0;
    for (size_t i = 0; i < record->count; i++) {
        filled += record->cells[i].size > 0;
    }
    return filled;
}

// Scores a record as the header of those below it. The score is 0 if it cannot be one.
static double header_score(const struct sample *sample, size_t index, const struct csv_options *options) {
    const struct csv_record *head = &sample->records[index];
    const size_t filled = filled_cells(head);
    size_t alike = 0;
    for (size_t i = index + 1; i < sample->count; i++) {
        alike += sample->records[i].width == head->width || sample->records[i].count == head->count;
    }
    const size_t below = sample->count - index - 1;
    const double regularity = below ? (double)alike / (double)below : index == 0;
    // A column's name may also be a value, as "text" is in a column of types. Above a name that the user gave, one full
    // record may be a title, but two are the real header and its data.
    size_t full_above = 0;
    for (size_t i = 0; i < index; i++) {
        full_above += filled_cells(&sample->records[i]) >= filled && sample->records[i].width == head->width;
    }
    const bool is_below_a_header = options->any_of_count ? full_above > 0 : full_above > 1 && filled > 1;
    const bool is_named = !options->has_no_header && !is_below_a_header && has_names(head, options);
    if (sample->dialect.delimiter == CSV_NO_DELIMITER) {
        return filled ? 4 * is_named + 1.6 : 0; // a delimiter that fits most records scores higher
    }
    // A title is one cell, even where delimiters pad it.
    return filled ? 4 * is_named + (filled > 1 ? 1 + regularity : head->width > 1 ? 0.7 + regularity : 0.5) : 0;
}

static bool take_header(struct csv_table *table, const struct sample *sample, size_t index, bool is_data,
                        struct error *error) {
    const struct csv_record *head = &sample->records[index];
    table->dialect = sample->dialect;
    table->header_line = is_data ? 0 : head->line;
    size_t count = head->count;
    for (size_t i = index + 1; i < sample->count; i++) { // a last column may have values and no heading
        count = sample->records[i].count <= head->width ? max_size(count, sample->records[i].count) : count;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i + 1);
        ok = columns_add(table->columns, is_data ? str_of(number) : head->cells[i], true, error);
    }
    if (index > 0) {
        report_note(table->reporter, "%s: the header is on line %zu, and what is above it is left out", table->path,
                    head->line);
    }
    return ok;
}

bool csv_table_open(struct csv_table *table, const struct csv_options *options, struct error *error) {
    static const char delimiters[] = {'\t', ',', ';', '|', CSV_NO_DELIMITER};
    struct sample samples[COUNT_OF(delimiters)] = {0};
    struct arena arena = {0};
    table->quoting = options->quoting;
    const struct sample *best = NULL;
    size_t best_index = 0;
    double best_score = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < (options->delimiter ? 1 : COUNT_OF(delimiters)); i++) {
        samples[i].dialect = (struct csv_dialect){(char)(options->delimiter ? options->delimiter : delimiters[i]),
                                                  options->quoting != QUOTING_NONE};
        ok = take_sample(&samples[i], table->file, &arena, error);
        for (size_t index = 0; ok && index < min_size(samples[i].count, options->has_no_header ? 1 : SIZE_MAX);
             index++) {
            // A later record must be clearly better, or data could win by chance.
            const double score = header_score(&samples[i], index, options);
            if (score >
                best_score + (best && samples[i].records[index].line > best->records[best_index].line ? 0.25 : 0)) {
                best = &samples[i];
                best_index = index;
                best_score = score;
            }
        }
    }
    ok = ok && (best || FAIL(error, ERROR_USAGE, "it is not CSV, TSV or JSON Lines")) &&
         take_header(table, best, best_index, options->has_no_header, error) && text_file_rewind(table->file, error);
    arena_free(&arena);
    return ok;
}

// A header repeats where files were joined.
static bool repeats_header(const struct csv_record *record, const struct csv_table *table) {
    bool same = table->header_line && table->columns->count > 1 && record->count == table->columns->count;
    for (size_t i = 0; same && i < record->count; i++) {
        same = str_equal(str_trim(record->cells[i]), table->columns->headings[i]);
    }
    return same;
}

// The lines of one record, as they would be split if the quotes around its cells that span lines were text.
struct line_shapes {
    size_t lines;             // that are not blank
    size_t full;              // that have a cell for each column
    bool has_tight_delimiter; // inside such a cell. In prose, a space or a line end follows a comma
};

static struct line_shapes shapes_of(const struct csv_record *record, const struct csv_table *table) {
    struct line_shapes shapes = {0};
    size_t width = 0;
    for (size_t i = 0; i < record->width; i++) {
        const struct str cell = record->cells[i];
        width++;
        const bool spans_lines = memchr(cell.data, '\n', cell.size) != NULL;
        for (size_t at = 0; spans_lines && at < cell.size; at++) {
            const char next = (char)(at + 1 < cell.size ? cell.data[at + 1] : '"');
            if (cell.data[at] == '\n' && next != '\n') {
                shapes.lines++;
                shapes.full += width == table->columns->count;
                width = 1;
            } else if (cell.data[at] != '\n' && cell.data[at] == table->dialect.delimiter) {
                width++;
                shapes.has_tight_delimiter |= table->dialect.delimiter == '\t' || (next != ' ' && next != '\n');
            }
        }
    }
    shapes.lines++;
    shapes.full += width == table->columns->count;
    return shapes;
}

static void weigh_quotes(struct csv_table *table, const struct csv_record *record) {
    struct quote_evidence *quotes = &table->quotes;
    const struct line_shapes shapes = shapes_of(record, table);
    const bool lines_fit = 2 * shapes.full > shapes.lines; // a file with stray quotes may have ragged records too
    quotes->has_raw_cell |= record->has_raw_cell;
    const bool is_too_wide = record->count > table->columns->count && record->line > table->header_line;
    if (shapes.lines > 1 &&
        (is_too_wide || (lines_fit && (shapes.has_tight_delimiter || table->columns->count == 1)))) {
        quotes->first_line = quotes->like_records++ ? quotes->first_line : record->line;
    } else if (shapes.lines > 1) {
        quotes->like_text++;
    }
}

bool csv_table_check(const struct csv_table *table, struct error *error) {
    // TSV and plain lines have no standard for quotes. CSV has one, which is trusted if the file shows that its writer
    // follows it. With one column any line could be a record, so only the file's name can show that.
    const struct quote_evidence *quotes = &table->quotes;
    const char *suffix = strrchr(table->path, '.');
    const bool follows_standard = table->dialect.delimiter != '\t' && !quotes->has_raw_cell &&
                                  (table->columns->count == 1 ? suffix && str_is_any_case(str_of(suffix), ".csv")
                                                              : quotes->like_text > quotes->like_records);
    if (table->quoting == QUOTING_UNSTATED && quotes->like_records && !follows_standard) {
        return FAIL(error, ERROR_USAGE,
                    "line %zu has a quote that closes on a later line, and those lines look like rows; give %s none "
                    "if quotes are text and each line is a row, or %s csv if they enclose one cell",
                    quotes->first_line, option_name("quoting"), option_name("quoting"));
    }
    if (table->short_records) {
        report_note(
            table->reporter,
            "%s: %zu rows, the first on line %zu, have fewer cells than the header; the rest are taken as empty",
            table->path, table->short_records, table->first_short_line);
    }
    return true;
}

bool csv_table_next(struct record *record, struct csv_table *table, struct arena *arena, struct error *error) {
    struct csv_record cells;
    do {
        if (!csv_next(&cells, table->file, table->dialect, arena, error)) {
            return false;
        }
        weigh_quotes(table, &cells);
    } while (cells.line && (cells.line <= table->header_line || repeats_header(&cells, table)));
    record->line = cells.line;
    record->fault = cells.fault;
    if (!cells.fault && cells.count > table->columns->count) {
        record->fault =
            arena_printf(arena, "it has %zu cells, and the header %zu; text with a delimiter in it needs quotes",
                         cells.count, table->columns->count);
        if (!record->fault) {
            return FAIL_MEMORY(error);
        }
    }
    if (cells.line && !cells.fault && cells.width < table->columns->count && table->short_records++ == 0) {
        table->first_short_line = cells.line;
    }
    return record_of_cells(record, table->columns, cells.cells, cells.count ? cells.width : 0, arena, error);
}
