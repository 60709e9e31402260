// Picks a token for each row, with that row's own settings. A block takes a row.
//
// Top-k, top-p and the draw each ask where a running sum over the tokens, likeliest first, passes a target.
// Bisection answers that without sorting, for a vocabulary of any size.
#include "common.cuh"

struct Sample {
    // A row of `settings` has the temperature, top-k, top-p, penalty and a uniform number. A row of `masks` has a
    // start in `list`, and how many repeated tokens and then barred ones lie there; no token is listed twice.
    // `earlier` picks stand unless they are repeated.
    View picks, gaps, logits, settings, masks, list, earlier;
    // Whether top-p is of all tokens before temperature, and drops the one that crosses it.
    u32 cuts_first;
};

// Tokens in order of how far their score is below the best, and then of their number.
using Rank = u64;
constexpr Rank NO_RANK = ~Rank(0);

struct Survey {
    // The last token up to a rank and the first after it, and the weight of all up to it.
    Rank last, next;
    float sum;
};

// With a temperature of 0, every token weighs 1.
DEVICE Survey survey(const View& gaps, Rank limit, float temperature) {
    Survey own = {0, NO_RANK, 0.0f};
    for (u32 token = threadIdx.x; token < gaps.width; token += blockDim.x) {
        float gap = gaps.load(blockIdx.x, token);
        Rank rank = Rank(__float_as_uint(gap)) << 32 | token;
        if (rank <= limit) {
            own.last = max(own.last, rank);
            own.sum += temperature > 0.0f ? expf(-gap / temperature) : 1.0f;
        } else {
            own.next = min(own.next, rank);
        }
    }
    return across_block(own, [](Survey x, Survey y) {
        return Survey{max(x.last, y.last), min(x.next, y.next), x.sum + y.sum};
    });
}

// The first token from `low` to `high` at which the running sum exceeds `target`, or else `high`.
DEVICE Rank first_past(const View& gaps, Rank low, Rank high, float temperature, float target) {
    while (low < high) {
        Survey half = survey(gaps, low + (high - low) / 2, temperature);
        if (half.sum > target) high = half.last;
        else low = half.next;
    }
    return high;
}

DEVICE u32 pick(const Sample& a, u32 row) {
    float temperature = a.settings.load(row, 0), top_k = a.settings.load(row, 1), top_p = a.settings.load(row, 2);
    float penalty = a.settings.load(row, 3), chance = a.settings.load(row, 4);
    u32 tokens = a.gaps.width, start = a.masks.index(row, 0);
    u32 repeated = a.masks.index(row, 1), barred = a.masks.index(row, 2);
    if (!(temperature > 0.0f) || u64(start) + repeated + barred > a.list.width) return 0;
    if (a.earlier) {
        u32 earlier = a.earlier.index(row, 0), at = 0;
        while (at < repeated && a.list.index(0, start + at) != earlier) at++;
        if (at == repeated) return earlier;
    }

    auto store = [&](u32 token, float score) {
        a.gaps.store(row, token, score != score ? -INFINITY : fminf(score, FLT_MAX));
    };
    for (u32 token = threadIdx.x; token < tokens; token += blockDim.x) store(token, a.logits.load(row, token));
    __syncthreads();
    for (u32 at = threadIdx.x; at < repeated + barred; at += blockDim.x) {
        u32 token = a.list.index(0, start + at);
        if (token >= tokens) continue;
        float score = a.logits.load(row, token);
        store(token, at >= repeated ? -INFINITY : score < 0.0f ? score * penalty : score / penalty);
    }
    __syncthreads();

    // From here on each thread reads and writes only its own gaps.
    float peak = -FLT_MAX;
    for (u32 token = threadIdx.x; token < tokens; token += blockDim.x) peak = fmaxf(peak, a.gaps.load(row, token));
    peak = block_max(peak);
    u32 best = NONE;
    for (u32 token = threadIdx.x; token < tokens; token += blockDim.x) {
        float gap = fabsf(peak - a.gaps.load(row, token));
        a.gaps.store(row, token, gap);
        if (gap == 0.0f) best = min(best, token);
    }
    Rank first = across_block(best, [](u32 x, u32 y) { return min(x, y); });
    if (first == NONE) return 0;
    if (top_k < 2.0f) return u32(first);

    Survey all = survey(a.gaps, Rank(__float_as_uint(FLT_MAX)) << 32 | NONE, 1.0f);
    Rank last = top_k < tokens ? first_past(a.gaps, first, all.last, 0.0f, top_k - 0.5f) : all.last;
    if (top_p < 1.0f && a.cuts_first) {
        Rank crossing = first_past(a.gaps, first, last, 1.0f, top_p * all.sum);
        bool is_dropped = crossing > first && survey(a.gaps, crossing, 1.0f).sum > top_p * all.sum;
        last = is_dropped ? survey(a.gaps, crossing - 1, 1.0f).last : crossing;
    } else if (top_p < 1.0f) {
        float enough = nextafterf(top_p * survey(a.gaps, last, temperature).sum, 0.0f);
        last = first_past(a.gaps, first, last, temperature, enough);
    }
    return u32(first_past(a.gaps, first, last, temperature, chance * survey(a.gaps, last, temperature).sum));
}

KERNEL(sample, Sample, 1024) {
    u32 token = pick(a, blockIdx.x);
    if (threadIdx.x == 0) a.picks.at<u32>(blockIdx.x, 0) = token;
}
