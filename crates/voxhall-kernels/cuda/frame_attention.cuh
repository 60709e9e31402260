// RoPE, the store and attention in one launch, for a depth decoder, whose context is one page.
//
// A block has one key head of all of one stream's rows, which lie as many rows apart as there are streams. It keeps the
// page in shared memory, so that after the launch before it, it waits for the device's memory only once.
#include "paged_kv.cuh"

constexpr u32 MOST_FRAME_WARPS = 16;

struct FrameBlock {
    const Attention& a;
    u32 streams, stream, key_head;
    // Of each stream, and the query heads of each key head.
    u32 rows, group;

    DEVICE u32 row_of(u32 own) const { return own * streams + stream; }

    // The page's keys, its values, and then the queries. The padding spreads the rows over the banks.
    DEVICE Four* shared_row(u32 row) const { return reinterpret_cast<Four*>(dynamic_shared()) + row * (a.cache.width / 4 + 2); }

    // Starts to bring in the keys and values of the `slots` that earlier launches stored, in the cache's own type.
    template <Dtype CACHE>
    DEVICE void start_page(u32 page, u32 slots) const {
        constexpr u32 LANES = 16;
        u32 bytes = a.cache.width * item_bytes(CACHE);
#pragma unroll 1
        for (u32 item = threadIdx.x / LANES; item < 2 * slots; item += blockDim.x / LANES) {
            u32 slot = item / 2 + item % 2 * PAGE;
#pragma unroll 1
            for (u32 chunk = threadIdx.x % LANES; chunk < bytes / sizeof(Four); chunk += LANES)
                start_copy_if(true, shared_row(slot) + chunk, a.cache.bytes(CACHE, page + slot, bytes) + chunk * sizeof(Four));
        }
        end_copy_group();
    }

    template <Dtype CACHE>
    DEVICE Four cached(u32 row, u32 four) const {
        if constexpr (CACHE == F32) return shared_row(row)[four];
        return widen_four(CACHE, reinterpret_cast<const Words<2>*>(shared_row(row))[four]);
    }

    template <Dtype CACHE>
    DEVICE void keep(u32 row, u32 four, Four x) const {
        if constexpr (CACHE == F32) shared_row(row)[four] = x;
        else reinterpret_cast<Words<2>*>(shared_row(row))[four] = narrow_four(CACHE, x);
    }

    // Two lanes score each position, and then each lane mixes its own channels.
    template <Dtype CACHE>
    DEVICE void attend(u32 query, u32 own_row, u32 own_head, Position position) const {
        __shared__ float all_weights[MOST_FRAME_WARPS][PAGE];
        float(&weights)[PAGE] = all_weights[threadIdx.x / WARP];
        u32 width = a.cache.width, lane = threadIdx.x % WARP, slot = lane / 2;
        bool is_seen = slot >= position.start && slot < position.end;
        Four products = {};
#pragma unroll 8
        for (u32 four = lane % 2; four < width / 4; four += 2) products = products + shared_row(2 * PAGE + query)[four] * cached<CACHE>(slot, four);
        float score = lanes_sum<2>(total(products)) * rsqrtf(float(width));
        float peak = across_warp(is_seen ? score : -LARGEST_FLOAT, [](float x, float y) { return fmaxf(x, y); });
        float weight = is_seen ? __expf(score - peak) : 0.0f, sum = lanes_sum<WARP>(weight) / 2;
        if (lane % 2 == 0) weights[slot] = weight;
        __syncwarp();
        for (u32 four = lane; four < width / 4; four += WARP) {
            Four mixed = {};
#pragma unroll 4
            for (slot = position.start; slot < position.end; slot++) mixed = mixed + cached<CACHE>(PAGE + slot, four) * splat(weights[slot]);
            u32 column = (key_head * group + own_head) * width + 4 * four;
            a.output.store_four(row_of(own_row), column, mixed * splat(sum == 0.0f ? 0.0f : __fdividef(1.0f, sum)));
        }
        __syncwarp();
    }

    template <Dtype CACHE>
    DEVICE void run() const {
        __shared__ Position positions[PAGE];
        u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, half = a.cache.width / 8;
        if (threadIdx.x < rows) positions[threadIdx.x] = position_of(a, row_of(threadIdx.x));
        __syncthreads();
        u32 page = page_row(a, positions[0], key_head, 0);
        if (page == NONE) return await_earlier_launches();
        // The heads of a row are its queries, its key and its value. Most warps have only one, and place it before the wait.
        u32 warps = blockDim.x / WARP, query_row = warp % rows, query_head = warp / rows;
        for (u32 item = warp; item < max(rows * (group + 2), warps); item += warps) {
            u32 own_row = item % rows, own = item / rows, slot = positions[own_row].end - 1;
            u32 head = own < group ? key_head * group + own : a.query_heads + (own - group) * a.key_heads + key_head;
            Rotation rotation = rotation_of(a, head, slot);
            if (item == warp) await_earlier_launches(), start_page<CACHE>(page, positions[0].end - 1);
            if (own >= group + 2) break;
            Halves x = rotated_head(a, rotation, row_of(own_row), head);
            if (lane >= half) continue;
            u32 place = own < group ? 2 * PAGE + item : (own - group) * PAGE + slot;
#pragma unroll
            for (u32 side = 0; side < 2; side++) {
                u32 four = side * half + lane;
                if (own < group) keep<F32>(place, four, x.of[side]);
                else keep<CACHE>(place, four, x.of[side]), store_if(true, a.cache, page + place, 4 * four, StoredFour<CACHE>::of(x.of[side]));
            }
        }
        wait_for_copies<0>();
        __syncthreads();
#pragma unroll 1
        for (u32 query = warp; query < rows * group; query += warps) {
            if (query != warp) query_row = query % rows, query_head = query / rows;
            attend<CACHE>(query, query_row, query_head, positions[query_row]);
        }
    }
};

// With so few registers, a batch of 128 streams is one wave.
FITTED_KERNEL(attend_frame, Attention, MOST_FRAME_WARPS * WARP, 2) {
    u32 streams = gridDim.x / a.key_heads;
    FrameBlock block = {a, streams, blockIdx.x / a.key_heads, blockIdx.x % a.key_heads, a.heads.rows / streams, a.query_heads / a.key_heads};
    if (a.cache.dtype == F32) block.run<F32>();
    else block.run<BF16>();
}
