// What a codec needs beyond products: each row's past, and its noise.
//
// A batch is a flat list of units, such as frames, in which each stream has a run of neighbours. A signal has the
// same number of rows for every unit, and may lag: its row `t` is then the stream's row `t - delay`.
#include "common.cuh"

// A row of `units`. A stream has two slots for its history, and reads one while it writes the other.
struct Unit {
    // `target` is `NONE` except in the last unit of a run, and `before` counts the run's earlier units.
    u32 source, target, before;
    // In units: where this one is in its stream, and the stream's length.
    u32 position, len;
    u32 seed[2];
};

DEVICE Unit read_unit(const View& units, u32 row) {
    auto word = [&](u32 at) { return units.index(row, at); };
    return {word(0), word(1), word(2), word(3), word(4), {word(5), word(6)}};
}

struct Window {
    // A row of `history` is a slot, which holds `reach` rows of the input.
    View output, input, units, history, filters, bias;
    u32 taps, dilation, reach, delay;
};

// The input, `offset` rows from the start of a unit. It is zero outside the stream.
DEVICE float look_back(const Window& a, u32 index, const Unit& unit, i64 offset, u32 channel) {
    i64 rate = a.input.rows / a.units.rows, absolute = unit.position * rate + offset - a.delay;
    if (unit.before > index || absolute < 0 || absolute >= unit.len * rate) return 0.0f;
    i64 in_run = unit.before * rate + offset;
    if (in_run >= 0) return a.input.load(u32(index * rate + offset), channel);
    if (unit.source >= a.history.rows) return 0.0f;
    return a.history.load(unit.source, u32(a.reach + in_run) * a.input.width + channel);
}

// Puts each row's taps side by side, ready for a product, or with `filters` adds them up by channel. The first tap is
// `reach` rows back. Then keeps the end of each run for the next.
FLAT_KERNEL(window, Window, 256) {
    u32 rate = a.input.rows / a.units.rows, channels = a.input.width;
    for_each_item(a.output.rows, channels, [&](u32 row, u32 channel) {
        Unit unit = read_unit(a.units, row / rate);
        float sum = a.bias ? a.bias.load(0, channel) : 0.0f;
        for (u32 tap = 0; tap < a.taps; tap++) {
            float x = look_back(a, row / rate, unit, i64(row % rate + tap * a.dilation) - a.reach, channel);
            if (a.filters) sum += x * a.filters.load(tap, channel);
            else a.output.store(row, tap * channels + channel, x);
        }
        if (a.filters) a.output.store(row, channel, sum);
    });
    for_each_item(a.units.rows, a.reach * channels, [&](u32 index, u32 column) {
        if (a.units.index(index, 1) >= a.history.rows) return;
        Unit unit = read_unit(a.units, index);
        i64 offset = i64(rate + column / channels) - a.reach;
        a.history.store(unit.target, column, look_back(a, index, unit, offset, column % channels));
    });
}

struct Noise {
    View output, units;
    u32 source, delay;
};

// The same function as `Noise::fork` in voxhall-nn.
DEVICE u64 fork_noise(u64 state, u64 index) {
    u64 value = state + (index + 1) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

// A normal random number for each row, as a function of the stream's seed and the row's place in it.
FLAT_KERNEL(noise, Noise, 256) {
    constexpr float STEP = 1.0f / (1 << 24);
    u32 rate = a.output.rows / a.units.rows;
    for_each_item(a.output.rows, 1, [&](u32 row, u32) {
        Unit unit = read_unit(a.units, row / rate);
        u64 place = u64(unit.position) * rate + row % rate - a.delay;
        u64 bits = fork_noise(fork_noise(u64(unit.seed[1]) << 32 | unit.seed[0], a.source), place / 2);
        float radius = sqrtf(-2.0f * logf(float((bits >> 40) + 1) * STEP));
        float angle = float(bits & 0xffffff) * STEP * 6.2831853f;
        a.output.store(row, 0, radius * (place % 2 ? sinf(angle) : cosf(angle)));
    });
}
