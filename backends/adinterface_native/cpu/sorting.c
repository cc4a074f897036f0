/* The stable order of each row of some keys, by merging. NaN comes last, and the two zeros are equal. */

struct sort { word keys_base, keys_offset, order_base, order_offset, length, rows, is_float; };

/* An integer that compares as the float64 with these bits does. */
static word as_integer(word bits) {
    const word largest = ~0ULL >> 1, size = bits & largest;
    return size > 0x7ff0000000000000 ? largest : bits < 0 ? -size : size;
}

/* The keys are followed by twice their size of spare memory, and are overwritten. */
void sort_rows(char *const *bases, const struct sort *s, word low, word high) {
    const word n = s->length, size = n * s->rows;
    for (word row = low; row < high; row++) {
        word *const result = (word *)(bases[s->order_base] + s->order_offset) + row * n;
        word *keys = (word *)(bases[s->keys_base] + s->keys_offset) + row * n, *order = result;
        word *next_keys = keys + size, *next_order = keys + 2 * size, *spare;
        for (word i = 0; i < n; i++) order[i] = i, keys[i] = s->is_float ? as_integer(keys[i]) : keys[i];
        for (word width = 1; width < n; width *= 2) {
            for (word k = 0; k < n;) {
                const word middle = k + width < n ? k + width : n, end = middle + width < n ? middle + width : n;
                word i = k, j = middle;
                if (width > 8 && j < end && keys[j - 1] <= keys[j]) j = end; /* They are in order already. */
                /* Arithmetic chooses the next key, since no processor could predict a branch. */
                for (; i < middle && j < end; k++) {
                    const word is_right = keys[j] < keys[i], from = i + ((j - i) & -is_right);
                    next_keys[k] = keys[from], next_order[k] = order[from];
                    i += !is_right, j += is_right;
                }
                for (i = i < middle ? i : j; k < end; i++, k++) next_keys[k] = keys[i], next_order[k] = order[i];
            }
            spare = keys, keys = next_keys, next_keys = spare;
            spare = order, order = next_order, next_order = spare;
        }
        if (order != result) __builtin_memcpy(result, order, n * sizeof(word));
    }
}
