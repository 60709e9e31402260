// Causal attention over a paged KV cache. One kernel applies RoPE and stores keys and values, and the next attends.
#include "common.cuh"

constexpr u32 PAGE = 16;
constexpr u32 WIDEST_HEAD = 256;
// The query heads that share one reading of the keys and values.
constexpr u32 QUERIES = 4;
constexpr u32 ATTENTION_THREADS = 256;
// The channels in one load.
constexpr u32 OCTET = 8;

struct Attention {
    // `heads` is [row][queries, keys, values][head][channel], and `cache` has a row for each
    // [page][key head][keys, values][position]. A row of `positions` has a position, and the start and length of
    // its block table in `tables`.
    View output, heads, cache, positions, tables, frequencies, query_scale, key_scale;
    u32 query_heads, key_heads, window, rounds_rope;
    float epsilon;
};

struct Position {
    u32 position, table, pages;
};

DEVICE bool find_position(const Attention& a, u32 row, Position& place) {
    place = {a.positions.index(row, 0), a.positions.index(row, 1), a.positions.index(row, 2)};
    return place.position != NONE && place.pages > 0 && u64(place.table) + place.pages <= a.tables.width;
}

// The cache's row for a key. Its value is `PAGE` rows further on. A table is a ring.
DEVICE u32 key_row(const Attention& a, Position place, u32 head, u32 position) {
    u64 page = a.tables.index(0, place.table + position / PAGE % place.pages);
    u64 row = (page * a.key_heads + head) * 2 * PAGE + position % PAGE;
    return row < a.cache.rows ? u32(row) : NONE;
}

// Normalises and rotates queries where they are, and moves keys and values to the cache. A block takes a head of a row.
KERNEL(rope_and_store, Attention, 128) {
    u32 all = a.query_heads + 2 * a.key_heads, row = blockIdx.x / all, head = blockIdx.x % all;
    u32 width = a.cache.width, half = width / 2, first = head * width;
    bool is_query = head < a.query_heads, is_value = head >= a.query_heads + a.key_heads;
    Position place;
    if (!find_position(a, row, place)) return;
    u32 target = is_query ? row : key_row(a, place, (head - a.query_heads) % a.key_heads, place.position);
    if (target == NONE) return;
    if (is_value) {
        for (u32 at = threadIdx.x; at < width; at += blockDim.x)
            a.cache.store(target + PAGE, at, a.heads.load(row, first + at));
        return;
    }

    const View& scale = is_query ? a.query_scale : a.key_scale;
    float factor = 1.0f;
    if (scale) {
        float energy = 0.0f;
        for (u32 at = threadIdx.x; at < width; at += blockDim.x) {
            float x = a.heads.load(row, first + at);
            energy += x * x;
        }
        factor = 1.0f / sqrtf(block_sum(energy) / width + a.epsilon);
    }
    for (u32 at = threadIdx.x; at < half; at += blockDim.x) {
        float x = a.heads.load(row, first + at), y = a.heads.load(row, first + half + at);
        if (scale) {
            x = x * factor * scale.load(0, at);
            y = y * factor * scale.load(0, half + at);
        }
        float angle = float(place.position) * a.frequencies.load(0, at), cosine = cosf(angle), sine = sinf(angle);
        if (a.rounds_rope) {
            cosine = widen(narrow(cosine));
            sine = widen(narrow(sine));
        }
        const View& home = is_query ? a.heads : a.cache;
        u32 column = is_query ? first + at : at;
        home.store(target, column, x * cosine - y * sine);
        home.store(target, column + half, y * cosine + x * sine);
    }
}

struct alignas(16) Quad {
    u32 words[4];
};

DEVICE void load_octet(const View& cache, u32 row, u32 column, float (&values)[OCTET]) {
    if (cache.dtype == BF16) {
        Quad pairs = *reinterpret_cast<const Quad*>(&cache.at<uint16_t>(row, column));
#pragma unroll
        for (u32 at = 0; at < OCTET; at++) values[at] = widen(pairs.words[at / 2] >> (at % 2 * 16));
    } else {
        const Quad* quads = reinterpret_cast<const Quad*>(&cache.at<float>(row, column));
        Quad both[2] = {quads[0], quads[1]};
#pragma unroll
        for (u32 at = 0; at < OCTET; at++) values[at] = __uint_as_float(both[at / 4].words[at % 4]);
    }
}

struct ForQueries {
    float of[QUERIES];
};

// A block takes a row's queries that share a key head. It goes through the past a tile at a time: each thread
// scores one position, and then mixes eight channels of some of the positions.
KERNEL(attend, Attention, ATTENTION_THREADS) {
    __shared__ float queries[QUERIES][WIDEST_HEAD], partial[ATTENTION_THREADS * OCTET];
    __shared__ ForQueries weights[ATTENTION_THREADS];
    __shared__ u32 key_rows[ATTENTION_THREADS];

    u32 width = a.cache.width, group = a.query_heads / a.key_heads, parts = (group + QUERIES - 1) / QUERIES;
    u32 row = blockIdx.x / parts / a.key_heads, head = blockIdx.x / parts % a.key_heads;
    u32 skipped = blockIdx.x % parts * QUERIES, count = min(QUERIES, group - skipped);
    u32 first_column = (head * group + skipped) * width;
    Position place;
    if (!find_position(a, row, place)) {
        for (u32 at = threadIdx.x; at < count * width; at += blockDim.x) a.output.store(row, first_column + at, 0.0f);
        return;
    }
    for (u32 at = threadIdx.x; at < QUERIES * width; at += blockDim.x) {
        float x = at < count * width ? a.heads.load(row, first_column + at) : 0.0f;
        queries[at / width][at % width] = x / sqrtf(float(width));
    }
    __syncthreads();

    u32 lanes = width / OCTET, shares = blockDim.x / lanes, share = threadIdx.x / lanes;
    u32 end = place.position + 1, start = end - min(end, a.window);
    ForQueries peak = {{-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX}}, total = {};
    float mixed[QUERIES][OCTET] = {}, values[OCTET];
    for (u32 tile = start; tile < end; tile += blockDim.x) {
        u32 len = min(blockDim.x, end - tile);
        u32 key = threadIdx.x < len ? key_row(a, place, head, tile + threadIdx.x) : NONE;
        ForQueries scores = {};
        if (key != NONE) {
#pragma unroll 4
            for (u32 column = 0; column < width; column += OCTET) {
                load_octet(a.cache, key, column, values);
#pragma unroll
                for (u32 at = 0; at < QUERIES * OCTET; at++)
                    scores.of[at / OCTET] += queries[at / OCTET][column + at % OCTET] * values[at % OCTET];
            }
        }
        auto higher = [](ForQueries x, ForQueries y) {
#pragma unroll
            for (u32 query = 0; query < QUERIES; query++) x.of[query] = fmaxf(x.of[query], y.of[query]);
            return x;
        };
        // This also waits for everyone to finish with the last tile's weights.
        ForQueries next_peak = across_block(key == NONE ? peak : higher(peak, scores), higher);
#pragma unroll
        for (u32 query = 0; query < QUERIES; query++) {
            float fade = expf(peak.of[query] - next_peak.of[query]);
            scores.of[query] = key == NONE ? 0.0f : expf(scores.of[query] - next_peak.of[query]);
            total.of[query] = total.of[query] * fade + scores.of[query];
#pragma unroll
            for (u32 at = 0; at < OCTET; at++) mixed[query][at] *= fade;
        }
        peak = next_peak;
        weights[threadIdx.x] = scores;
        key_rows[threadIdx.x] = key;
        __syncthreads();

        if (share >= shares) continue;
#pragma unroll 4
        for (u32 position = share; position < len; position += shares) {
            if (key_rows[position] == NONE) continue;
            load_octet(a.cache, key_rows[position] + PAGE, threadIdx.x % lanes * OCTET, values);
#pragma unroll
            for (u32 at = 0; at < QUERIES * OCTET; at++)
                mixed[at / OCTET][at % OCTET] += weights[position].of[at / OCTET] * values[at % OCTET];
        }
    }

    total = across_block(total, [](ForQueries x, ForQueries y) {
#pragma unroll
        for (u32 query = 0; query < QUERIES; query++) x.of[query] += y.of[query];
        return x;
    });
#pragma unroll
    for (u32 query = 0; query < QUERIES; query++) {
        if (query >= count) break;
#pragma unroll
        for (u32 at = 0; at < OCTET; at++) partial[threadIdx.x * OCTET + at] = mixed[query][at];
        __syncthreads();
        for (u32 column = threadIdx.x; column < width; column += blockDim.x) {
            float sum = 0.0f;
            for (u32 other = 0; other < shares; other++) sum += partial[other * width + column];
            a.output.store(row, first_column + query * width + column, sum / total.of[query]);
        }
        __syncthreads();
    }
}
