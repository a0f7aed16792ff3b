// Delimited text as a table: finds its delimiter and its header, below any title, and refuses a file in which stray
// quotes may have joined rows.
#include "base/numbers.h"
#include "cli/cli.h"
#include "dataset/table/csv.h"
#include "dataset/table/table.h"

enum { SAMPLE_RECORDS = 64, MAX_SAMPLE_SIZE = 4 << 20 };

// The start of the file, as one delimiter splits it.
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

static bool has_names(const struct csv_record *record, const struct table_options *options) {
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

// How well a record heads those below it. 0 if it cannot.
static double merit_of(const struct sample *sample, size_t index, const struct table_options *options) {
    const struct csv_record *head = &sample->records[index];
    const size_t filled = filled_cells(head);
    size_t alike = 0;
    for (size_t i = index + 1; i < sample->count; i++) {
        alike += sample->records[i].width == head->width || sample->records[i].count == head->count;
    }
    const size_t below = sample->count - index - 1;
    const double regularity = below ? (double)alike / (double)below : index == 0;
    // A name may be a value, as "text" is in a column of types. Above one that the user gave, one full row may be a
    // heading over the header, but two are a header and its data.
    size_t full_above = 0;
    for (size_t i = 0; i < index; i++) {
        full_above += filled_cells(&sample->records[i]) >= filled && sample->records[i].width == head->width;
    }
    const bool is_below_a_header = options->any_of_count ? full_above > 0 : full_above > 1 && filled > 1;
    const bool is_named = !options->has_no_header && !is_below_a_header && has_names(head, options);
    if (sample->dialect.delimiter == CSV_NO_DELIMITER) {
        return filled ? 4 * is_named + 1.6 : 0; // beaten by a split that holds for most rows
    }
    // A title is one cell, even where delimiters pad it.
    return filled ? 4 * is_named + (filled > 1 ? 1 + regularity : head->width > 1 ? 0.7 + regularity : 0.5) : 0;
}

static bool take_header(struct table *table, const struct sample *sample, size_t index, bool is_data,
                        struct error *error) {
    const struct csv_record *head = &sample->records[index];
    table->delimiter = sample->dialect.delimiter;
    table->header_line = is_data ? 0 : head->line;
    size_t count = head->count;
    for (size_t i = index + 1; i < sample->count; i++) { // a last column may have values and no heading
        count = sample->records[i].count <= head->width ? max_size(count, sample->records[i].count) : count;
    }
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i + 1);
        ok = table_add_column(table, is_data ? str_of(number) : head->cells[i], error);
    }
    if (index > 0) {
        say("%s: the header is on line %zu, and what is above it is left out", table->path, head->line);
    }
    return ok;
}

bool csv_table_open(struct table *table, const struct table_options *options, struct error *error) {
    static const char delimiters[] = {'\t', ',', ';', '|', CSV_NO_DELIMITER};
    struct sample samples[COUNT_OF(delimiters)] = {0};
    struct arena arena = {0};
    table->quoting = options->quoting;
    const struct sample *best = NULL;
    size_t best_index = 0;
    double best_merit = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < (options->delimiter ? 1 : COUNT_OF(delimiters)); i++) {
        samples[i].dialect = (struct csv_dialect){(char)(options->delimiter ? options->delimiter : delimiters[i]),
                                                  options->quoting != QUOTING_NONE};
        ok = take_sample(&samples[i], &table->file, &arena, error);
        for (size_t index = 0; ok && index < min_size(samples[i].count, options->has_no_header ? 1 : SIZE_MAX);
             index++) {
            // A later record must be clearly better, or a row of data could win by chance.
            const double merit = merit_of(&samples[i], index, options);
            if (merit >
                best_merit + (best && samples[i].records[index].line > best->records[best_index].line ? 0.25 : 0)) {
                best = &samples[i];
                best_index = index;
                best_merit = merit;
            }
        }
    }
    ok = ok && (best || FAIL(error, ERROR_USAGE, "it is not CSV, TSV or JSON Lines")) &&
         take_header(table, best, best_index, options->has_no_header, error) && text_file_rewind(&table->file, error);
    arena_free(&arena);
    return ok;
}

// As where files were joined.
static bool repeats_header(const struct csv_record *record, const struct table *table) {
    bool same = table->header_line && table->column_count > 1 && record->count == table->column_count;
    for (size_t i = 0; same && i < record->count; i++) {
        same = str_equal(str_trim(record->cells[i]), table->headings[i]);
    }
    return same;
}

// The lines of one record, as they would be split if the quotes around its cells that span lines were text.
struct line_shapes {
    size_t lines;             // that are not blank
    size_t full;              // that have a cell for each column
    bool has_tight_delimiter; // inside such a cell. In prose, a space or a line end follows a comma
};

static struct line_shapes shapes_of(const struct csv_record *record, const struct table *table) {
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
                shapes.full += width == table->column_count;
                width = 1;
            } else if (cell.data[at] != '\n' && cell.data[at] == table->delimiter) {
                width++;
                shapes.has_tight_delimiter |= table->delimiter == '\t' || (next != ' ' && next != '\n');
            }
        }
    }
    shapes.lines++;
    shapes.full += width == table->column_count;
    return shapes;
}

static void weigh_quotes(struct table *table, const struct csv_record *record) {
    struct quote_evidence *quotes = &table->quotes;
    const struct line_shapes shapes = shapes_of(record, table);
    const bool lines_fit = 2 * shapes.full > shapes.lines; // a file with stray quotes may have ragged rows too
    quotes->has_raw_cell |= record->has_raw_cell;
    const bool is_too_wide = record->count > table->column_count && record->line > table->header_line;
    if (shapes.lines > 1 && (is_too_wide || (lines_fit && (shapes.has_tight_delimiter || table->column_count == 1)))) {
        quotes->first_line = quotes->like_rows++ ? quotes->first_line : record->line;
    } else if (shapes.lines > 1) {
        quotes->like_text++;
    }
}

bool csv_table_check_quotes(const struct table *table, struct error *error) {
    // TSV and plain lines have no standard for quotes. CSV has, and is believed where the file shows that its writer
    // follows it. In one column any line could be a row, so only the file's name can show that.
    const struct quote_evidence *quotes = &table->quotes;
    const char *suffix = strrchr(table->path, '.');
    const bool follows_standard = table->delimiter != '\t' && !quotes->has_raw_cell &&
                                  (table->column_count == 1 ? suffix && str_is_any_case(str_of(suffix), ".csv")
                                                            : quotes->like_text > quotes->like_rows);
    return table->quoting != QUOTING_UNSTATED || quotes->like_rows == 0 || follows_standard ||
           FAIL(error, ERROR_USAGE,
                "line %zu has a quote that closes on a later line, and those lines look like rows; give --quoting none "
                "if quotes are text and each line is a row, or --quoting csv if they enclose one cell",
                quotes->first_line);
}

bool csv_table_next(struct row *row, struct table *table, struct arena *arena, struct error *error) {
    const struct csv_dialect dialect = {table->delimiter, table->quoting != QUOTING_NONE};
    struct csv_record record;
    do {
        if (!csv_next(&record, &table->file, dialect, arena, error)) {
            return false;
        }
        weigh_quotes(table, &record);
    } while (record.line && (record.line <= table->header_line || repeats_header(&record, table)));
    row->line = record.line;
    row->fault = record.fault;
    if (!record.fault && record.count > table->column_count) {
        row->fault =
            arena_printf(arena, "it has %zu cells, and the header %zu; text with a delimiter in it needs quotes",
                         record.count, table->column_count);
        if (!row->fault) {
            return FAIL_MEMORY(error);
        }
    }
    if (record.line && !record.fault && record.width < table->column_count && table->short_rows++ == 0) {
        table->first_short_line = record.line;
    }
    return row_of_cells(row, table, record.cells, record.count ? record.width : 0, arena, error);
}
