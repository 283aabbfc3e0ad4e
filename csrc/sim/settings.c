#include "sim/settings.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define PREFIX "HAMIPY_SIM_"
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

struct setting {
    size_t offset;
    const char *name;
    int64_t unit, initial, least, most;
    const char *words;
};

#define NUMBER(field, name, ...) {offsetof(OWNER, field), name, __VA_ARGS__, NULL},
#define CHOICE(field, words) {offsetof(OWNER, field), #field, 1, 0, 0, 0, words},
#define FLAG(field, initial) {offsetof(OWNER, field), #field, 1, initial, 0, 1, "0|1"},
#define RETIRED(field, initial) {offsetof(OWNER, retired_##field), NULL, 1, initial, 0, 0, NULL},

#define OWNER struct sim_machine_settings
static const struct setting machine_table[] = {SIM_MACHINE_SETTINGS(NUMBER, CHOICE, FLAG)};
#undef OWNER
#define OWNER struct sim_process_settings
static const struct setting process_table[] = {SIM_PROCESS_SETTINGS(NUMBER, CHOICE, FLAG, RETIRED)};

bool sim_error(char *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(error, SIM_ERROR_SIZE, format, arguments);
    va_end(arguments);
    return false;
}

bool sim_parse_number(const char **text, int64_t unit, int64_t *value)
{
    const char *at = *text;
    double number = 0;
    double scale = 1;
    if (!isdigit((unsigned char)*at))
        return false;
    for (; isdigit((unsigned char)*at); at++)
        number = number * 10 + (*at - '0');
    if (*at == '.' && unit > 1)
        for (at++; isdigit((unsigned char)*at); at++) {
            scale /= 10;
            number += (*at - '0') * scale;
        }
    number = number * (double)unit + 0.5;
    if (number > 1e18)
        return false;
    *value = (int64_t)number;
    *text = at;
    return true;
}

static const char *lookup(char **env, const char *name)
{
    size_t length = strlen(name);
    for (; env && *env; env++) {
        if (strncmp(*env, PREFIX, strlen(PREFIX)) != 0)
            continue;
        const char *rest = *env + strlen(PREFIX);
        if (strncasecmp(rest, name, length) == 0 && rest[length] == '=' && rest[length + 1])
            return rest + length + 1;
    }
    return NULL;
}

static bool parse_word(const char *words, const char *text, int64_t *value)
{
    for (int64_t index = 0; *words; index++) {
        size_t length = strcspn(words, "|");
        if (strlen(text) == length && strncmp(words, text, length) == 0) {
            *value = index;
            return true;
        }
        words += length + (words[length] == '|');
    }
    return false;
}

static int64_t *field_of(void *settings, const struct setting *setting)
{
    return (int64_t *)((char *)settings + setting->offset);
}

static bool read_one(const struct setting *setting, const char *text, int64_t *value, char *error)
{
    if (setting->words)
        return parse_word(setting->words, text, value) ||
               sim_error(error, "setting %s is '%.40s'; it must be one of %s", setting->name, text,
                         setting->words);
    const char *end = text;
    if (sim_parse_number(&end, setting->unit, value) && !*end &&
        *value >= setting->least * setting->unit && *value <= setting->most * setting->unit)
        return true;
    return sim_error(error, "setting %s is '%.40s'; it must be a number from %lld to %lld",
                     setting->name, text, (long long)setting->least, (long long)setting->most);
}

static bool read_table(const struct setting *table, size_t count, void *settings, char **env,
                       char *error)
{
    for (size_t i = 0; i < count; i++) {
        const char *text = table[i].name ? lookup(env, table[i].name) : NULL;
        if (text && !read_one(&table[i], text, field_of(settings, &table[i]), error))
            return false;
    }
    return true;
}

/* Returns how many numbers the list has, or 0 if it is malformed. */
static int parse_list(const char *text, int64_t unit, int64_t values[SIM_FIRST_CARDS])
{
    for (int count = 0; count < SIM_FIRST_CARDS && sim_parse_number(&text, unit, &values[count]);) {
        count++;
        if (!*text)
            return count;
        if (*text++ != ',')
            break;
    }
    return 0;
}

static bool read_cards(struct sim_machine_settings *settings, const char *text, char *error)
{
    if (text)
        settings->cards = parse_list(text, MIB, settings->total);
    bool valid = settings->cards > 0;
    for (int card = 0; card < settings->cards; card++)
        valid &= settings->total[card] > settings->reserved && settings->total[card] <= MIB * MIB;
    return valid || sim_error(error,
                              "setting cards is '%.80s'; it must list 1 to %d sizes in MiB, each "
                              "above reserved_mib and at most 1048576; card_count adds more",
                              text ? text : "8192", SIM_FIRST_CARDS);
}

static bool read_count(struct sim_machine_settings *settings, const char *text, char *error)
{
    int64_t listed = settings->cards;
    const struct setting count = {0, "card_count", 1, 0, listed, SIM_CARDS, NULL};
    if (text && !read_one(&count, text, &settings->cards, error))
        return false;
    for (int64_t card = listed; card < settings->cards && card < SIM_FIRST_CARDS; card++)
        settings->total[card] = settings->total[listed - 1];
    return true;
}

static bool read_order(struct sim_machine_settings *settings, const char *text, char *error)
{
    if (!text)
        return true;
    unsigned seen = 0;
    int count = parse_list(text, 1, settings->cuda_order);
    for (int i = 0; i < count; i++)
        if (settings->cuda_order[i] < settings->cards)
            seen |= 1U << settings->cuda_order[i];
    return (count == settings->cards && seen == (1U << count) - 1) ||
           sim_error(error, "setting cuda_order is '%.80s'; it must list each card's index once",
                     text);
}

void sim_default_settings(struct sim_machine_settings *machine, struct sim_process_settings *own)
{
    *machine = (struct sim_machine_settings){.cards = 1, .total = {8192 * MIB}};
    for (int card = 0; card < SIM_FIRST_CARDS; card++)
        machine->cuda_order[card] = card;
    for (size_t i = 0; i < COUNT(machine_table); i++)
        *field_of(machine, &machine_table[i]) = machine_table[i].initial * machine_table[i].unit;
    for (size_t i = 0; i < COUNT(process_table); i++)
        *field_of(own, &process_table[i]) = process_table[i].initial * process_table[i].unit;
}

bool sim_read_machine_settings(struct sim_machine_settings *settings, char **env, char *error)
{
    if (!read_table(machine_table, COUNT(machine_table), settings, env, error))
        return false;
    if (settings->page & (settings->page - 1))
        return sim_error(error, "setting page_kib must be a power of two");
    return read_cards(settings, lookup(env, "cards"), error) &&
           read_order(settings, lookup(env, "cuda_order"), error) &&
           read_count(settings, lookup(env, "card_count"), error);
}

bool sim_read_process_settings(struct sim_process_settings *settings, char **env, char *error)
{
    return read_table(process_table, COUNT(process_table), settings, env, error);
}
