/* The grammar of sizes and core limits. It is the same in every locale. */
#include <string.h>

#include "slice/config.h"

static bool is_blank(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

struct text text_trim(struct text text)
{
    for (;;) {
        if (text.at < text.end && is_blank(text.at[0])) {
            text.at++;
        } else if (text.at < text.end && is_blank(text.end[-1])) {
            text.end--;
        } else if (text.end - text.at >= 2 && text.at[0] == text.end[-1] &&
                   (text.at[0] == '"' || text.at[0] == '\'')) {
            text.at++;
            text.end--;
        } else {
            return text;
        }
    }
}

bool text_take(struct text *text, const char *word)
{
    size_t length = strlen(word);
    if ((size_t)(text->end - text->at) < length)
        return false;
    for (size_t i = 0; i < length; i++) {
        char c = text->at[i];
        if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != word[i])
            return false;
    }
    text->at += length;
    return true;
}

bool text_is(struct text text, const char *word)
{
    return text_take(&text, word) && text.at == text.end;
}

struct text text_next(struct text *text, char separator)
{
    const char *end = memchr(text->at, separator, text_length(*text));
    struct text entry = {text->at, end ? end : text->end};
    text->at = end ? end + 1 : text->end;
    return entry;
}

struct text text_next_card(struct text *list)
{
    struct text entry = text_trim(text_next(list, ','));
    const char *equals = memchr(entry.at, '=', text_length(entry));
    return (struct text){equals ? equals + 1 : entry.at, entry.end};
}

bool text_take_number(struct text *text, int64_t *number)
{
    const char *start = text->at;
    for (*number = 0; text->at < text->end && is_digit(*text->at); text->at++)
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, *text->at - '0', number))
            return false;
    return text->at > start;
}

static void skip_blanks(struct text *text)
{
    while (text->at < text->end && is_blank(*text->at))
        text->at++;
}

static int take_unit(struct text *text)
{
    static const char *const prefixes[] = {"k", "m", "g", "t"};
    int shift = 0;
    skip_blanks(text);
    for (int i = 0; i < (int)COUNT(prefixes) && !shift; i++)
        if (text_take(text, prefixes[i]))
            shift = 10 * (i + 1);
    if (shift)
        text_take(text, "i");
    text_take(text, "b");
    return shift;
}

static bool read_size(struct text text, int64_t *bytes)
{
    int64_t whole = 0;
    if (*text.at != '.' && !text_take_number(&text, &whole))
        return false;
    struct text fraction = {text.at, text.at};
    bool has_fraction = text_take(&text, ".");
    if (has_fraction) {
        fraction.at = text.at;
        while (text.at < text.end && is_digit(*text.at))
            text.at++;
        fraction.end = text.at;
    }
    int shift = take_unit(&text);
    if (text.at != text.end || (has_fraction && (!shift || fraction.at == fraction.end)))
        return false;
    int64_t part = 0;
    bool above_zero = whole != 0;
    while (fraction.end > fraction.at) {
        int64_t digit = *--fraction.end - '0';
        part = (part + (digit << shift)) / 10;
        above_zero |= digit != 0;
    }
    if (whole > INT64_MAX >> shift)
        return false;
    *bytes = (whole << shift) + part;
    return *bytes || !above_zero; /* a speck must not round down to "no limit" */
}

static int shown(struct text text)
{
    return (int)min64((uint64_t)(text.end - text.at), 60);
}

int parse_size(const char *name, struct text text, int64_t *bytes, struct hs_error *error)
{
    text = text_trim(text);
    *bytes = 0;
    if (text.at == text.end || read_size(text, bytes))
        return 0;
    return hs_fail(error,
                   "%s=\"%.*s\" is not a size: write it like 2000m, 2G, 2Gi, 2000MiB, 1.5g or "
                   "plain bytes, or 0 for no limit",
                   name, shown(text), text.at);
}

int parse_cores(const char *name, struct text text, int64_t *percent, struct hs_error *error)
{
    text = text_trim(text);
    struct text rest = text;
    *percent = 0;
    if (text.at == text.end)
        return 0;
    if (text_take_number(&rest, percent) && *percent <= 100) {
        skip_blanks(&rest);
        text_take(&rest, "%");
        if (rest.at == rest.end)
            return 0;
    }
    return hs_fail(error,
                   "%s=\"%.*s\" is not a core limit: write a whole percentage up to 100, like 30 "
                   "or 30%%, or 0 for no limit",
                   name, shown(text), text.at);
}

int hs_parse_size(const char *name, const char *text, int64_t *bytes, struct hs_error *error)
{
    return parse_size(name, text_of(text), bytes, error);
}

int hs_parse_cores(const char *name, const char *text, int64_t *percent, struct hs_error *error)
{
    return parse_cores(name, text_of(text), percent, error);
}
