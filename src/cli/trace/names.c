#include "names.h"

enum { BLOCK_SIZE = 64 << 10 };

/* Zeroed memory that lasts until the command ends. An allocation for each name would double their size. */
static void *take_room(names *table, size_t size) {
    size = (size + sizeof(void *) - 1) / sizeof(void *) * sizeof(void *);
    if (size > table->spare_size) {
        table->spare_size = STAGETIMER_MAX_(size, (size_t)BLOCK_SIZE);
        table->spare = allocate(table->spare_size, 1);
    }
    table->spare += size;
    table->spare_size -= size;
    return table->spare - size;
}

const stagetimer_name_ *name_for(names *table, name_group group, stagetimer_word_ text,
                                 const stagetimer_name_ *op) {
    const uintptr_t owner = op ? (uintptr_t)op : group;
    table->key = table->key.data ? table->key : new_sink();
    table->key.used = 0;
    stagetimer_put_bytes_(&table->key, (const char *)&owner, sizeof owner);
    stagetimer_put_bytes_(&table->key, text.at, text.length);
    const uint32_t number = map_text(&table->numbers, (stagetimer_word_){table->key.data, table->key.used});
    if (number == table->all.count) {
        stagetimer_name_ *name = take_room(table, sizeof *name);
        const char *copy = memcpy(take_room(table, text.length + 1), text.at, text.length);
        stagetimer_init_op_name_(name, number, copy, group == NAME_STAGE, op);
        APPEND(table->all, name);
    }
    return table->all.at[number];
}
