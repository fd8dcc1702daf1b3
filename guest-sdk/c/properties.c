// Finds members of the JSON object that `configure` is given. The host wrote it, so it is well formed.

#include "internal.h"

#define SPACE " \t\r\n"

static char *properties;

static char *copy(const char *text, size_t size) {
    char *result = memcpy(hr__allocate(NULL, size + 1), text, size);
    result[size] = 0;
    return result;
}

void hr__keep_properties(const char *json, size_t size) { properties = copy(json, size); }

// Returns the end of the value that starts at `at`.
static const char *skip(const char *at) {
    if (!strchr("\"[{", *at)) return at + strcspn(at, ",}" SPACE);
    int depth = 0;
    do {
        if (*at == '"') {
            for (at++; *at != '"'; at++) at += *at == '\\';
        }
        depth += (*at == '[' || *at == '{') - (*at == ']' || *at == '}');
        at++;
    } while (depth > 0);
    return at;
}

// The text of the string that starts at `at`. The host uses \u only for control characters.
static char *unquote(const char *at) {
    static const char letters[] = "bfnrt", controls[] = "\b\f\n\r\t";
    char *text = hr__allocate(NULL, skip(at) - at), *end = text;
    for (at++; *at != '"'; at++) {
        if (*at != '\\') {
            *end++ = *at;
        } else if (*++at == 'u') {
            *end++ = (char)strtol((char[]){at[1], at[2], at[3], at[4], 0}, NULL, 16);
            at += 4;
        } else {
            const char *letter = strchr(letters, *at);
            *end++ = *(letter ? &controls[letter - letters] : at);
        }
    }
    *end = 0;
    return text;
}

static const char *find(const char *name) {
    for (const char *at = strchr(properties, '"'); at;) {
        char *key = unquote(at);
        bool found = strcmp(key, name) == 0;
        free(key);
        at = skip(at);
        at += strspn(at, ":" SPACE);
        if (found) return *at == 'n' ? NULL : at;
        at = strchr(skip(at), '"');
    }
    return NULL;
}

char *hr_property_json(const char *name) {
    const char *at = find(name);
    return at ? copy(at, skip(at) - at) : NULL;
}

char *hr_property_text(const char *name) {
    const char *at = find(name);
    return at && *at == '"' ? unquote(at) : hr_property_json(name);
}

int64_t hr_property_integer(const char *name) {
    const char *at = find(name);
    return at ? strtoll(at, NULL, 10) : 0;
}

double hr_property_number(const char *name) {
    const char *at = find(name);
    return at ? strtod(at, NULL) : 0;
}

bool hr_property_boolean(const char *name) {
    const char *at = find(name);
    return at && *at == 't';
}
