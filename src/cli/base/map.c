#include "map.h"
#include "src/base/names.h"

static size_t key_start(const map *table, uint32_t number) {
    return number ? table->ends.at[number - 1] : 0;
}

const char *map_key(const map *table, uint32_t number) {
    return table->keys.data + key_start(table, number);
}

static bool key_is(const map *table, uint32_t number, const char *key, size_t length) {
    return table->ends.at[number] - key_start(table, number) == length &&
           !memcmp(map_key(table, number), key, length);
}

static void make_room(map *table) {
    if (map_count(table) < table->slot_count / 2) {
        return;
    }
    const uint32_t count = table->slot_count ? table->slot_count * 2 : 16;
    map_slot *slots = allocate(count, sizeof *slots);
    for (uint32_t i = 0; i < table->slot_count; i++) {
        if (table->slots[i].number) {
            uint32_t at = table->slots[i].hash & (count - 1);
            while (slots[at].number) {
                at = (at + 1) & (count - 1);
            }
            slots[at] = table->slots[i];
        }
    }
    table->keys = table->slots ? table->keys : new_sink();
    release(table->slots);
    table->slots = slots;
    table->slot_count = count;
}

/* Looks up the key that was put after the last one, and keeps it there if it is new. */
static uint32_t settle(map *table) {
    const size_t start = key_start(table, map_count(table));
    const size_t length = table->keys.used - start;
    const char *key = table->keys.data + start;
    if (!map_count(table) || !key_is(table, table->latest, key, length)) {
        const uint32_t hash = stagetimer_hash_(key, length, 0);
        const uint32_t mask = table->slot_count - 1;
        map_slot *slot = &table->slots[hash & mask];
        for (uint32_t at = hash;
             slot->number && (slot->hash != hash || !key_is(table, slot->number - 1, key, length));) {
            slot = &table->slots[++at & mask];
        }
        if (!slot->number) {
            APPEND(table->ends, table->keys.used);
            *slot = (map_slot){hash, map_count(table)};
        }
        table->latest = slot->number - 1;
    }
    table->keys.used = key_start(table, map_count(table));
    return table->latest;
}

uint32_t map_values(map *table, const json *values, size_t count) {
    make_room(table);
    for (size_t i = 0; i < count; i++) {
        json_put_text(&table->keys, values[i]);
        stagetimer_put_bytes_(&table->keys, "", 1);
    }
    return settle(table);
}

uint32_t map_text(map *table, stagetimer_word_ text) {
    make_room(table);
    stagetimer_put_bytes_(&table->keys, text.at, text.length);
    stagetimer_put_bytes_(&table->keys, "", 1);
    return settle(table);
}

uint32_t map_object(map *table, const void *object, size_t size) {
    return map_text(table, (stagetimer_word_){object, size});
}
