// What is done to values one at a time, at the end of a product or by itself.
#pragma once

#include "common.cuh"

enum Activation : u32 { IDENTITY, LEAKY_RELU, TANH, GELU, SILU, ELU, TANH_GELU };

// An activation, then any Snake. Its parameters repeat along a row that holds several time steps.
struct Unary {
    View snake_frequency, snake_depth;
    Activation activation;
    float slope;
};

struct Epilogue {
    View output, bias, times, residuals[2];
    Unary unary;
};

DEVICE float silu(float x) { return __fdividef(x, 1.0f + __expf(-x)); }

OUTLINED Four activate(Four values, Activation activation, float slope) {
    return four_of([&](u32 at) {
        float x = values.of[at];
        switch (activation) {
            case LEAKY_RELU: return fmaxf(x, x * slope);
            case TANH: return tanhf(x);
            case GELU: return 0.5f * x * (1.0f + erff(x * 0.70710678f));
            case SILU: return silu(x);
            case ELU: return x > 0.0f ? x : expm1f(x);
            case TANH_GELU: return 0.5f * x * (1.0f + tanhf(0.79788456f * x * (1.0f + 0.044715f * x * x)));
            default: return x;
        }
    });
}

// Snake's parameters for four columns.
struct Snake {
    Four frequency, depth;
};

DEVICE Four apply(const Snake& snake, Four x) {
    Four angles = x * snake.frequency;
    Four waves = four_of([&](u32 at) { return quick_sine(reduce_angle(angles.of[at])); });
    return x + snake.depth * waves * waves;
}

DEVICE Four apply(const Unary& unary, const Snake& snake, Four x) {
    if (unary.activation != IDENTITY) x = activate(x, unary.activation, unary.slope);
    return unary.snake_frequency ? apply(snake, x) : x;
}

// All that follows the bias. Stores the result, if there is an output, and returns it.
DEVICE Four finish(const Epilogue& epilogue, const Snake& snake, Four x, u32 row, u32 column) {
    x = apply(epilogue.unary, snake, x);
    if (const View& times = epilogue.times) {
        u32 own_row = times.rows == 1 ? 0 : row;
        x = x * (times.width == 1 ? splat(times.load(own_row, 0)) : times.load_four(own_row, column));
    }
    if (epilogue.residuals[0]) x = x + epilogue.residuals[0].load_four(row, column);
    if (epilogue.residuals[1]) x = x + epilogue.residuals[1].load_four(row, column);
    if (epilogue.output) epilogue.output.store_four(row, column, x);
    return x;
}

// The terms of an epilogue that depend only on the column.
struct LoadingTerms {
    LoadingFour bias, frequency, depth;

    static DEVICE LoadingTerms start(const Epilogue& epilogue, u32 column) {
        auto start = [&](const View& view) { return view ? LoadingFour::start(view, 0, column) : LoadingFour{}; };
        return {start(epilogue.bias), start(epilogue.unary.snake_frequency), start(epilogue.unary.snake_depth)};
    }

    DEVICE Snake snake(const Unary& unary) const { return {frequency.end(unary.snake_frequency), depth.end(unary.snake_depth)}; }
};

// The whole epilogue, of what `make()` gives.
template <typename Make>
DEVICE void finish(const Epilogue& epilogue, u32 row, u32 column, Make make) {
    LoadingTerms terms = LoadingTerms::start(epilogue, column);
    Four x = make();
    finish(epilogue, terms.snake(epilogue.unary), x + terms.bias.end(epilogue.bias), row, column);
}
