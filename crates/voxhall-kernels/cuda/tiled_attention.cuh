// Attention on tensor cores, for a bf16 cache and heads of 64 or 128 channels.
//
// A tile has up to 16 queries that read the same keys: the heads of a group, for neighbouring rows of one stream. So
// decoding reads the cache once for each group, and prefill once for several rows. Each warp takes its own pages, and
// with few rows in the batch several blocks split a long context. With many, a block has fewer warps.
#include "paged_kv.cuh"

constexpr u32 QUERIES = 16;
// A block is not worth starting for fewer.
constexpr u32 LEAST_SPLIT_PAGES = 2 * ATTENTION_WARPS;
constexpr u32 MOST_CONTEXT_SPLITS = 8;
// For each warp. More would push each other out of the L2 cache in a large batch.
constexpr u32 PREFETCHED_PAGES = 2;

// Four channels of a softmax-weighted mean over some of the positions, not yet divided. Scores are in bits.
struct Mix {
    Four values;
    float peak, sum;
};

DEVICE Mix operator+(Mix x, Mix y) {
    float peak = fmaxf(x.peak, y.peak), of_x = exp2f(x.peak - peak), of_y = exp2f(y.peak - peak);
    return {x.values * splat(of_x) + y.values * splat(of_y), peak, x.sum * of_x + y.sum * of_y};
}

template <u32 WIDTH>
struct QueryTile {
    // For each query: its channels, and then its peak and sum.
    using Mixes = float[QUERIES][WIDTH + 4];

    const Attention& a;
    // Of each of its rows.
    const Position* positions;
    u32 first_row, rows, key_head;

    DEVICE u32 group() const { return a.query_heads / a.key_heads; }
    DEVICE u32 column_of(u32 query) const { return (key_head * group() + query % group()) * WIDTH; }

    // Calls `visit(query, column)` for this thread's share of the result.
    template <typename Visit>
    DEVICE void for_own_fours(Visit visit) const {
        for (u32 at = 4 * threadIdx.x; at < rows * group() * WIDTH; at += 4 * blockDim.x) visit(at / WIDTH, at % WIDTH);
    }

    // Goes through every `stride`th page from `page`. Keys and values are loaded 16 bytes at a time straight into
    // fragments, which only changes the order of the channels.
    DEVICE void mix_pages(Position all, u32 page, u32 stride, Mixes& result) const {
        u32 g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
        u32 queries[WIDTH / 16][1][4], starts[2], ends[2];
        // Each lane finds one of the warp's next pages, and asks for it shortly before its turn.
        u32 lane = threadIdx.x % WARP, own_page = page_row(a, all, key_head, page + lane * stride);
        if (lane < PREFETCHED_PAGES) prefetch_page(a, own_page);
        await_earlier_launches();
#pragma unroll
        for (u32 half = 0; half < 2; half++) {
            u32 query = g + 8 * half, row = query / group();
            starts[half] = row < rows ? positions[row].start : 0;
            ends[half] = row < rows ? positions[row].end : 0;
#pragma unroll
            for (u32 step = 0; step < WIDTH / 16; step++) {
                u32 column = column_of(query) + step / 2 * 32 + 8 * t + step % 2 * 4;
                Four x = row < rows ? a.heads.load_vector(F32, first_row + row, column) : Four{};
                queries[step][0][half] = pack_bf16(x.of[0], x.of[1]);
                queries[step][0][half + 2] = pack_bf16(x.of[2], x.of[3]);
            }
        }

        float mixed[1][WIDTH / 8][4] = {}, peaks[2] = {-LARGEST_FLOAT, -LARGEST_FLOAT}, sums[2] = {};
        float scale = 1.44269504f / sqrtf(float(WIDTH));
        for (u32 turn = 0; page * PAGE < all.end; page += stride, turn = (turn + 1) % WARP) {
            u32 first = __shfl_sync(0xffffffff, own_page, turn);
            if (lane == turn) own_page = page_row(a, all, key_head, page + WARP * stride);
            if (lane == (turn + PREFETCHED_PAGES) % WARP) prefetch_page(a, own_page);
            if (first == NONE) continue;
            // What another stream left in the page may not be finite, so it is never loaded.
            auto load = [&](u32 part, u32 slot, u32 column) {
                bool is_seen = page * PAGE + slot - all.start < all.end - all.start;
                return is_seen ? a.cache.template at<u16, Words<4>>(first + part * PAGE + slot, column) : Words<4>{};
            };
            // The slots of this lane's scores.
            auto slot_of = [&](u32 at) { return at / 2 * 8 + 2 * t + at % 2; };
            Words<4> keys[WIDTH / 32][2], values[WIDTH / 64][4];
#pragma unroll
            for (u32 at = 0; at < WIDTH / 16; at++) keys[at / 2][at % 2] = load(0, at % 2 * 8 + g, at / 2 * 32 + 8 * t);
#pragma unroll
            for (u32 at = 0; at < WIDTH / 16; at++) values[at / 4][at % 4] = load(1, slot_of(at % 4), at / 4 * 64 + 8 * g);

            float scores[1][2][4] = {};
#pragma unroll
            for (u32 step = 0; step < WIDTH / 16; step++) {
                u32 right[2][2];
#pragma unroll
                for (u32 at = 0; at < 4; at++) right[at / 2][at % 2] = keys[step / 2][at / 2].of[step % 2 * 2 + at % 2];
                multiply_tiles<BF16>(scores, queries[step], right);
            }

            u32 weights[1][4];
#pragma unroll
            for (u32 half = 0; half < 2; half++) {
                auto is_seen = [&](u32 at) { return page * PAGE + slot_of(at) - starts[half] < ends[half] - starts[half]; };
                Four own = four_of([&](u32 at) { return is_seen(at) ? scores[0][at / 2][2 * half + at % 2] * scale : -LARGEST_FLOAT; });
                float peak = fmaxf(fmaxf(fmaxf(own.of[0], own.of[1]), fmaxf(own.of[2], own.of[3])), peaks[half]);
                peak = fmaxf(peak, from_lane(peak, 1));
                peak = fmaxf(peak, from_lane(peak, 2));
                float fade = exp2f(peaks[half] - peak);
                own = four_of([&](u32 at) { return is_seen(at) ? exp2f(own.of[at] - peak) : 0.0f; });
                peaks[half] = peak;
                sums[half] = sums[half] * fade + total(own);
                weights[0][half] = pack_bf16(own.of[0], own.of[1]);
                weights[0][half + 2] = pack_bf16(own.of[2], own.of[3]);
#pragma unroll
                for (u32 at = 0; at < WIDTH / 4; at++) mixed[0][at / 2][2 * half + at % 2] *= fade;
            }
            // Column `g` of tile `n` is channel `n / 8 * 64 + 8 * g + n % 8`.
            u32 right[WIDTH / 8][2];
#pragma unroll
            for (u32 at = 0; at < WIDTH / 4; at++) {
                u32 n = at / 2, pair = at % 2 * 2, word = n % 8 / 2;
                right[n][at % 2] = __byte_perm(values[n / 8][pair].of[word], values[n / 8][pair + 1].of[word], n % 2 ? 0x7632 : 0x5410);
            }
            multiply_tiles<BF16>(mixed, weights, right);
        }

#pragma unroll
        for (u32 half = 0; half < 2; half++) {
            float(&own)[WIDTH + 4] = result[g + 8 * half];
            sums[half] += from_lane(sums[half], 1);
            sums[half] += from_lane(sums[half], 2);
            if (g + 8 * half >= rows * group()) continue;
#pragma unroll
            for (u32 at = 0; at < WIDTH / 16; at++) {
                u32 n = at / 2 * 4, side = at % 2;
                *reinterpret_cast<Four*>(&own[n / 8 * 64 + 8 * (2 * t + side) + n % 8]) =
                    four_of([&](u32 next) { return mixed[0][n + next][2 * half + side]; });
            }
            if (t == 0) own[WIDTH] = peaks[half], own[WIDTH + 1] = sums[half];
        }
    }

    DEVICE void attend(u32 split) const {
        Mixes* of_warps = reinterpret_cast<Mixes*>(dynamic_shared());
        Position all = positions[0];
        for (u32 row = 1; row < rows; row++)
            all.start = min(all.start, positions[row].start), all.end = max(all.end, positions[row].end);
        u32 first_page = all.start / PAGE, pages = (all.end + PAGE - 1) / PAGE - first_page;
        u32 splits = max(1u, min(a.splits, pages / LEAST_SPLIT_PAGES)), warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
        if (split >= splits) return;
        // The last tile's results may still be being read.
        __syncthreads();
        mix_pages(all, first_page + split * warps + warp, splits * warps, of_warps[warp]);
        __syncthreads();

        auto write = [&](Mix mix, u32 query, u32 column) {
            Four mean = mix.values * splat(mix.sum == 0.0f ? 0.0f : 1.0f / mix.sum);
            a.output.store_four(first_row + query / group(), column_of(query) + column, mean);
        };
        auto part = [&](u32 which, u32 query, u32 column) -> Four& {
            u32 head = (first_row + query / group()) * a.query_heads + column_of(query) / WIDTH;
            return a.partials.template at<float, Four>(head * a.splits + which, column);
        };
        for_own_fours([&](u32 query, u32 column) {
            Mix mix = {{}, -LARGEST_FLOAT, 0.0f};
            for (u32 other = 0; other < warps; other++) {
                const float* own = of_warps[other][query];
                mix = mix + Mix{*reinterpret_cast<const Four*>(own + column), own[WIDTH], own[WIDTH + 1]};
            }
            if (splits == 1) return write(mix, query, column);
            part(split, query, column) = mix.values;
            if (column == 0) part(split, query, WIDTH) = {{mix.peak, mix.sum}};
        });
        if (splits == 1 || !is_last_block(a.counters.template at<u32>(0, first_row * a.key_heads + key_head), splits)) return;
        for_own_fours([&](u32 query, u32 column) {
            Mix mix = {{}, -LARGEST_FLOAT, 0.0f};
            // All are loaded before any is used, so that the waits overlap.
            Mix parts[MOST_CONTEXT_SPLITS];
#pragma unroll
            for (u32 at = 0; at < MOST_CONTEXT_SPLITS; at++) {
                Four rest = at < splits ? load_coherent(part(at, query, WIDTH)) : Four{{-LARGEST_FLOAT}};
                parts[at] = {at < splits ? load_coherent(part(at, query, column)) : Four{}, rest.of[0], rest.of[1]};
            }
#pragma unroll
            for (Mix other : parts) mix = mix + other;
            write(mix, query, column);
        });
    }
};

// The rows are cut into spans that could fill a tile. A span has a tile for each stream in it, which `takers` blocks
// take in turn, each with `splits - 1` others.
template <u32 WIDTH>
DEVICE void attend_tiles(const Attention& a) {
    __shared__ Position positions[QUERIES];
    u32 split = blockIdx.x % a.splits, key_head = blockIdx.x / a.splits % a.key_heads;
    u32 rest = blockIdx.x / a.splits / a.key_heads, span = QUERIES / (a.query_heads / a.key_heads);
    u32 first = rest / a.takers * span, rows = min(span, a.heads.rows - first);
    if (threadIdx.x < rows) positions[threadIdx.x] = position_of(a, first + threadIdx.x);
    __syncthreads();
    for (u32 row = 0, end = 0, tile = 0; row < rows; row = end, tile++) {
        while (end < rows && positions[end].table == positions[row].table && positions[end].pages == positions[row].pages) end++;
        if (tile % a.takers == rest % a.takers) QueryTile<WIDTH>{a, positions + row, first + row, end - row, key_head}.attend(split);
    }
}

EARLY_KERNEL(attend_64, Attention, ATTENTION_WARPS * WARP) { attend_tiles<64>(a); }

EARLY_KERNEL(attend_128, Attention, ATTENTION_WARPS * WARP) { attend_tiles<128>(a); }
