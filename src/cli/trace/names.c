#include "names.h"

enum { BLOCK_SIZE = 64 << 10 };

static stagetimer_name_ *make_name(names *table, stagetimer_word_ text) {
    const size_t size =
        (sizeof(stagetimer_name_) + text.length + sizeof(void *)) / sizeof(void *) * sizeof(void *);
    if (size > table->spare_size) {
        table->spare_size = STAGETIMER_MAX_(size, (size_t)BLOCK_SIZE);
        table->spare = allocate(table->spare_size, 1);
    }
    stagetimer_name_ *name = (stagetimer_name_ *)(void *)table->spare;
    table->spare += size;
    table->spare_size -= size;
    name->text = memcpy(name + 1, text.at, text.length);
    name->length = text.length;
    return name;
}

const stagetimer_name_ *name_for(names *table, name_group group, stagetimer_word_ text,
                                 const stagetimer_name_ *op) {
    const uint32_t owner = op ? NAME_SHAPES + op->hash : group;
    table->key = table->key.data ? table->key : new_sink();
    table->key.used = 0;
    stagetimer_put_bytes_(&table->key, (const char *)&owner, sizeof owner);
    stagetimer_put_bytes_(&table->key, text.at, text.length);
    const uint32_t number = map_text(&table->numbers, (stagetimer_word_){table->key.data, table->key.used});
    if (number == table->all.count) {
        stagetimer_name_ *name = make_name(table, text);
        name->hash = number;
        name->kind = op ? STAGETIMER_SHAPE_ : group == NAME_STAGE ? STAGETIMER_STAGE_ : STAGETIMER_OP_;
        name->plain = op ? op : name;
        APPEND(table->all, name);
    }
    return table->all.at[number];
}
