// The paged KV cache: finding a row's pages, and RoPE on the way in.
#pragma once

#include "common.cuh"

constexpr u32 PAGE = 16;
constexpr u32 ATTENTION_WARPS = 4;

struct Attention {
    // `heads` is [row][queries, keys, values][head][channel], and `cache` has a row for each
    // [page][key head][keys, values][position]. A row of `positions` has a position, and the start and length of
    // its block table in `tables`.
    View output, heads, cache, positions, tables, frequencies, query_scale, key_scale, partials, counters;
    u32 query_heads, key_heads, window, rounds_rope;
    float epsilon;
    // See `attend_tiles`.
    u32 takers, splits;
};

struct Position {
    // It sees the positions from `start` to `end`, which is 0 for a row of padding.
    u32 start, end, table, pages;
};

DEVICE Position position_of(const Attention& a, u32 row) {
    u32 end = a.positions.index(row, 0) + 1, table = a.positions.index(row, 1), pages = a.positions.index(row, 2);
    if (end == 0 || pages == 0 || u64(table) + pages > a.tables.width) return {0, 0, NONE, 1};
    return {end - min(end, a.window), end, table, pages};
}

// The cache's row for the first key of a stream's page, or `NONE`. Values are `PAGE` rows on. A table is a ring.
DEVICE u32 page_row(const Attention& a, Position position, u32 key_head, u32 page) {
    if (page * PAGE >= position.end) return NONE;
    u64 row = (u64(a.tables.index(0, position.table + page % position.pages)) * a.key_heads + key_head) * 2 * PAGE;
    return row < a.cache.rows ? u32(row) : NONE;
}

// A page's keys and values, from the row that `page_row` gave.
DEVICE void prefetch_page(const Attention& a, u32 first) {
    u32 row_bytes = a.cache.width * item_bytes(a.cache.dtype);
    if (first != NONE) prefetch(a.cache.data + u64(first) * row_bytes, 2 * PAGE * row_bytes);
}

// A warp holds a head, and a lane four channels of each of its halves.
struct Halves {
    Four of[2];
};

// What a lane does to its channels of a head. It can be worked out before earlier launches have ended.
struct Rotation {
    bool turns, normalises;
    Halves scales;
    Four cosines, sines;
};

DEVICE Rotation rotation_of(const Attention& a, u32 head, u32 position) {
    u32 half = a.cache.width / 2, column = 4 * (threadIdx.x % WARP);
    const View& scale = head < a.query_heads ? a.query_scale : a.key_scale;
    Rotation rotation = {};
    rotation.turns = head < a.query_heads + a.key_heads && a.frequencies;
    rotation.normalises = rotation.turns && scale;
    if (!rotation.turns || column >= half) return rotation;
    if (scale) rotation.scales = {{scale.load_four(0, column), scale.load_four(0, half + column)}};
    Four angles = splat(float(position)) * a.frequencies.load_four(0, column);
#pragma unroll
    for (u32 at = 0; at < 4; at++) {
        float &sine = rotation.sines.of[at], &cosine = rotation.cosines.of[at];
        sincospif(reduce_angle(angles.of[at]) * 0.31830988f, &sine, &cosine);
        if (!a.rounds_rope) continue;
        u32 both = pack_bf16(sine, cosine);
        sine = widen(BF16, both), cosine = widen(BF16, both >> 16);
    }
    return rotation;
}

DEVICE Halves rotated_head(const Attention& a, const Rotation& rotation, u32 row, u32 head) {
    u32 width = a.cache.width, column = 4 * (threadIdx.x % WARP);
    Four x = {}, y = {};
    if (column < width / 2) {
        x = a.heads.load_vector(F32, row, head * width + column);
        y = a.heads.load_vector(F32, row, head * width + width / 2 + column);
    }
    if (rotation.normalises) {
        Four factor = splat(rsqrtf(__fdividef(lanes_sum<WARP>(total(x * x + y * y)), width) + a.epsilon));
        x = x * factor * rotation.scales.of[0], y = y * factor * rotation.scales.of[1];
    }
    if (!rotation.turns) return {{x, y}};
    return {{x * rotation.cosines + y * rotation.sines * splat(-1.0f), y * rotation.cosines + x * rotation.sines}};
}

// A warp normalises and rotates a query where it is, or moves a key or a value to the cache.
EARLY_KERNEL(rope_and_store, Attention, ATTENTION_WARPS * WARP) {
    u32 all = a.query_heads + 2 * a.key_heads, item = blockIdx.x * ATTENTION_WARPS + threadIdx.x / WARP;
    if (item >= a.heads.rows * all) return;
    u32 row = item / all, head = item % all, half = a.cache.width / 2, column = 4 * (threadIdx.x % WARP);
    bool is_query = head < a.query_heads, is_value = head >= a.query_heads + a.key_heads;
    Position position = position_of(a, row);
    u32 last = position.end - 1;
    u32 page = page_row(a, position, is_query ? 0 : (head - a.query_heads) % a.key_heads, last / PAGE);
    Rotation rotation = rotation_of(a, head, last);
    await_earlier_launches();
    if (page == NONE) return;
    Halves x = rotated_head(a, rotation, row, head);
    if (column >= half) return;
    const View& target = is_query ? a.heads : a.cache;
    u32 target_row = is_query ? row : page + last % PAGE + is_value * PAGE, first = is_query ? head * a.cache.width : 0;
    target.store_four(target_row, first + column, x.of[0]);
    target.store_four(target_row, first + half + column, x.of[1]);
}
