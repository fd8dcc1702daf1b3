// Reading the flow's tables.

#include "internal.h"

// The answer to the last read.
static abi_column contents;

void hr__release_tables(void) {
    hr__free_column(&contents);
    contents = (abi_column){0};
}

void hr_table_get_many(const char *table, const hr_bytes *keys, size_t count, hr_bytes *found) {
    size_t size = 0;
    for (size_t index = 0; index < count; index++) size += keys[index].size;
    // One allocation has the keys' ends, and then their bytes. It must not be empty.
    uint32_t *ends = hr__allocate(NULL, (count * sizeof *ends) + size + 1);
    char *data = (char *)(ends + count);
    for (size_t index = 0, end = 0; index < count; index++) {
        if (keys[index].size > 0) memcpy(data + end, keys[index].data, keys[index].size);
        end += keys[index].size;
        ends[index] = end;
    }
    // A key may lie in the last answer, so that is freed only now.
    hr__release_tables();
    host_table_get(TEXT(table), data, size, ends, count, NULL, 0, &contents);
    free(ends);
    for (size_t index = 0; index < count; index++) found[index] = hr__bytes_at(&contents, index);
}

hr_bytes hr_table_get(const char *table, hr_bytes key) {
    hr_bytes found;
    hr_table_get_many(table, &key, 1, &found);
    return found;
}
