// Looks words up in the lists of word_lists.h. A word that is in none is judged by its letter triples, each of which is
// more or less typical of English.
#include "models/laya/words.h"

#include <pthread.h>

#include "base/hash.h"
#include "base/numbers.h"
#include "models/laya/word_lists.h"

// Common words that word_lists.h lacks, without accents. Each ends with a space.
static const char more_foreign_words[] =
    // Of requests and complaints in Spanish, Portuguese, French, Italian and German
    "necesito quiero puedo hola gracias ayuda cuenta pago dinero llego funciona usted cancelar pedido preciso quero "
    "posso obrigado obrigada ola oi ajuda conta chegou consigo merci bonjour grazie ciao bitte danke "
    // Irish, Welsh
    "agus ar ag bhi bhfuil nil seo sin ach leis ata chun faoi gach nach idir ina siad aon anois freisin cathair baile "
    "cuir raibh nuair "
    "mae yn ac yr ddim wedi gan mewn gyda hefyd sydd oedd beth "
    // Afrikaans; Swiss, Bavarian and Austrian German
    "vir ek hy sy baie isch nod nid gsi hend hesch chan chasch wott gits hut bitti mues uf wia ned koa mei heit heid "
    "heint hob gib suech suach spiel fir vun hosd mog mecht moang oan oans gibts werds wern "
    // Basque, Galician, Latin, Albanian, Estonian
    "eta ez dut dira baina unha coa polo pola xa moi cum sunt quae quod sed etiam atque dhe eshte nje nuk kas oli "
    // Malay, Tagalog, Hindi, Swahili
    "lagu gratis sila boleh tolong ang ng mga ako hindi ko po naman lang yung hai hain nahi nahin mera meri mujhe kya "
    "karo kar raha aur kwa katika ";

enum { SLOTS = 32768, SYMBOLS = 27, LEAST_STEM = 3, FOREIGN_TRIPLE_POINTS = -2 };

// Open addressing. An entry points into its list.
static const char *entries[SLOTS];
static uint8_t entry_hints[SLOTS];
static int8_t triple_points[SYMBOLS * SYMBOLS * SYMBOLS];

static struct str first_entry(const char *list) {
    return (struct str){list, strcspn(list, " ")};
}

static size_t slot_of(struct str word) {
    size_t slot = hash_text(word) % SLOTS;
    while (entries[slot] && !str_equal(first_entry(entries[slot]), word)) {
        slot = (slot + 1) % SLOTS;
    }
    return slot;
}

// Moves a triple on by one character. What is not a letter is a word's edge.
static size_t next_triple(size_t triple, char character) {
    return (triple * SYMBOLS + (character >= 'a' ? (size_t)(character - 'a' + 1) : 0)) % COUNT_OF(triple_points);
}

static void enter_words(const char *list, enum word_hint hint) {
    for (struct str word; (word = first_entry(list)).size > 0; list += word.size + 1) {
        const size_t slot = slot_of(word);
        entries[slot] = list;
        entry_hints[slot] = (uint8_t)hint;
    }
}

static void enter_triples(const char *list, int8_t points) {
    for (; *list; list += 4) {
        triple_points[next_triple(next_triple(next_triple(0, list[0]), list[1]), list[2])] = points;
    }
}

static void enter_lists(void) {
    _Static_assert(sizeof english_words + sizeof mostly_english_words + sizeof shared_words + sizeof foreign_words +
                           sizeof more_foreign_words <
                       3 * (size_t)SLOTS,
                   "an entry takes three bytes or more");
    enter_words(foreign_words, WORD_FOREIGN);
    enter_words(more_foreign_words, WORD_FOREIGN);
    enter_words(shared_words, WORD_SHARED);
    enter_words(mostly_english_words, WORD_MOSTLY_ENGLISH);
    enter_words(english_words, WORD_ENGLISH);
    memset(triple_points, FOREIGN_TRIPLE_POINTS, sizeof triple_points);
    enter_triples(doubtful_triples, -1);
    enter_triples(shared_triples, 0);
    enter_triples(english_triples, 1);
    enter_triples(very_english_triples, 2);
}

static bool is_english(struct str word) {
    const size_t slot = slot_of(word);
    return entries[slot] && entry_hints[slot] == WORD_ENGLISH;
}

static bool has_ending(struct str word, const char *ending) {
    const size_t size = strlen(ending);
    return word.size > size && memcmp(word.data + word.size - size, ending, size) == 0;
}

static bool is_inflected_english(struct str word) {
    static const char *const contractions[] = {"n't", "'m", "'ve", "'ll", "'re"};
    for (size_t i = 0; i < COUNT_OF(contractions); i++) {
        if (has_ending(word, contractions[i])) {
            return true;
        }
    }
    static const struct {
        const char *text;
        bool drops_e; // as "making" does
    } endings[] = {{"s", false}, {"es", false}, {"ly", false}, {"ed", true}, {"ing", true}};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        if (!has_ending(word, endings[i].text)) {
            continue;
        }
        char stem[WORD_MAX_SIZE];
        const size_t size = word.size - strlen(endings[i].text);
        memcpy(stem, word.data, size);
        stem[size] = 'e';
        if (size >= LEAST_STEM && (is_english((struct str){stem, size}) ||
                                   (endings[i].drops_e && is_english((struct str){stem, size + 1})))) {
            return true;
        }
    }
    return false;
}

static enum word_hint spelling_hint(struct str word) {
    // The stems before these are often English too, and their triples would outweigh the ending's.
    static const char *const foreign_endings[] = {"cion", "ciones", "cao", "coes", "zione", "mente", "aigh"};
    for (size_t i = 0; i < COUNT_OF(foreign_endings); i++) {
        if (has_ending(word, foreign_endings[i])) {
            return WORD_SPELLED_VERY_FOREIGN;
        }
    }
    int points = 0;
    size_t triple = next_triple(0, word.data[0]);
    for (size_t i = 1; i <= word.size; i++) {
        triple = next_triple(triple, i < word.size ? word.data[i] : '_');
        points += triple_points[triple];
    }
    return points >= 3    ? WORD_SPELLED_VERY_ENGLISH
           : points >= 1  ? WORD_SPELLED_ENGLISH
           : points == 0  ? WORD_SPELLED_EITHER_WAY
           : points >= -3 ? WORD_SPELLED_FOREIGN
                          : WORD_SPELLED_VERY_FOREIGN;
}

enum word_hint word_hint(struct str word) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, enter_lists);
    word.size -= has_ending(word, "'s") || has_ending(word, "'d") ? 2 : 0;
    if (word.size == 1) {
        return WORD_LETTER;
    }
    const size_t slot = slot_of(word);
    return entries[slot]                ? (enum word_hint)entry_hints[slot]
           : is_inflected_english(word) ? WORD_INFLECTED_ENGLISH
                                        : spelling_hint(word);
}
