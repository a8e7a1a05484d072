/* From sums to scores and classes, with the rules and the rounding of ONNX Runtime 1.32.
 *
 * The engine sums in floats unless the input is of doubles. Here all is held in doubles: one
 * operation on two floats, rounded to a float afterwards, gives the same bits. Transforms work in
 * floats either way. The engine also tells a score that no leaf touched from a zero. */
#include <float.h>

#include "layout.h"

/* One row's scores. One that is not `scored` counts as 0. */
typedef struct {
    double *values;
    bool *scored;
    int count;
    bool wide;
} Row;

INLINE double rounded(const Row *row, double value) { return row->wide ? value : (float)value; }

INLINE double score_at(const Row *row, int index) {
    return row->scored[index] ? row->values[index] : 0;
}

static float logistic(float value) {
    float upper = 1 / (1 + expf(-fabsf(value)));
    return value < 0 ? 1 - upper : upper;
}

/* By Winitzki's approximation of the inverse error function. */
static float probit(float probability) {
    const float a = 0.147f, pi = 3.14159265358979323846f, root_of_2 = 1.41421356237309504880f;
    float x = 2 * probability - 1;
    float logarithm = logf((1 - x) * (1 + x));
    float middle = 2 / (pi * a) + 0.5f * logarithm;
    float size = sqrtf(sqrtf(middle * middle - 1 / a * logarithm) - middle);
    return root_of_2 * (x < 0 && !isnan(size) ? -size : size);
}

static void softmax(Row *row, bool skips_zeros) {
    float top = -FLT_MAX, total = 0;
    for (int index = 0; index < row->count; index++)
        if ((float)score_at(row, index) > top) top = (float)score_at(row, index);
    for (int index = 0; index < row->count; index++) {
        double *value = &row->values[index];
        float score = (float)score_at(row, index);
        if (!skips_zeros || fabsf(score) > 1e-7f) total += (float)(*value = expf(score - top));
        else *value = row->scored[index] ? rounded(row, *value * expf(-top)) : 0;
    }
    for (int index = 0; index < row->count; index++) {
        double share = row->values[index] / total;
        row->values[index] = skips_zeros ? share : (float)share;
    }
}

static void transform(Row *row, Transform kind) {
    if (kind == SOFTMAX || kind == SOFTMAX_ZERO) {
        softmax(row, kind == SOFTMAX_ZERO);
        return;
    }
    for (int index = 0; index < row->count; index++) {
        double score = score_at(row, index);
        row->values[index] = kind == LOGISTIC ? logistic((float)score)
                             : kind == PROBIT ? probit((float)score)
                                              : score;
    }
}

static void regress(const Forest *forest, Row *row) {
    const Scoring *scoring = &forest->scoring;
    for (int index = 0; index < row->count; index++) {
        double *value = &row->values[index];
        if (scoring->aggregate == AVERAGE) *value = rounded(row, *value / forest->tree_count);
        *value = rounded(row, *value + scoring->bases[index]);
        if (row->count == 1) row->scored[index] = true;
    }
    if (row->count > 1 || scoring->transform == PROBIT) transform(row, scoring->transform);
}

static int choose_among_many(const Scoring *scoring, Row *row) {
    int best = -1;
    for (int index = 0; index < row->count; index++) {
        if ((size_t)index < scoring->base_count) {
            double base = scoring->bases[index], *value = &row->values[index];
            *value = row->scored[index] ? rounded(row, *value + base) : base;
            row->scored[index] = true;
        }
        if (row->scored[index] && (best < 0 || row->values[index] > row->values[best]))
            best = index;
    }
    transform(row, scoring->transform);
    return best;
}

static int choose_between_two(const Scoring *scoring, Row *row) {
    double *values = row->values;
    const double *bases = scoring->bases;
    if (scoring->base_count == 2 && row->scored[1]) {
        values[1] = rounded(row, bases[1] + values[0]);
        values[0] = -values[1];
    } else if (scoring->base_count) {
        values[0] = rounded(row, values[0] + bases[0]);
    }
    double deciding = row->scored[1] ? values[1] : score_at(row, 0);
    bool is_probability = scoring->one_sum && scoring->none_negative;
    int chosen = deciding > (is_probability ? 0.5 : 0);
    if (row->scored[1] || scoring->base_count == 2) {
        transform(row, scoring->transform);
    } else if (scoring->transform == PROBIT || (scoring->base_count && !scoring->one_sum)) {
        /* The engine never writes the second score here. */
        values[0] = scoring->transform == PROBIT ? probit((float)deciding) : deciding;
    } else if (scoring->transform == LOGISTIC) {
        values[0] = logistic((float)-deciding), values[1] = logistic((float)deciding);
    } else {
        values[0] = is_probability ? rounded(row, 1 - deciding) : -deciding, values[1] = deciding;
    }
    return chosen;
}

INLINE void read_sums(const Forest *forest, const void *sums, size_t first, size_t stride,
                      Row *row) {
    for (int index = 0; index < row->count; index++, first += stride) {
        double sum = row->wide ? ((const double *)sums)[first] : ((const float *)sums)[first];
        row->scored[index] = keeps_extreme(forest) ? !isnan(sum) : sum != 0 || !signbit(sum);
        if (forest->scoring.aggregate == MAXIMUM) sum = -sum;
        row->values[index] = row->scored[index] ? sum : 0;
    }
}

void write_scores(const Forest *forest, const Batch *batch, size_t first, size_t rows,
                  const Scratch *scratch) {
    const Scoring *scoring = &forest->scoring;
    Row row = {scratch->scores, scratch->scored, scoring->targets, forest->input == INPUT_DOUBLE};
    for (size_t index = 0; index < rows; index++) {
        read_sums(forest, scratch->sums, index * forest->width, forest->width > 1 ? 1 : rows, &row);
        if (!scoring->classifies) regress(forest, &row);
        else if (row.count == 2) batch->classes[first + index] = choose_between_two(scoring, &row);
        else batch->classes[first + index] = choose_among_many(scoring, &row);
        size_t place = (first + index) * (size_t)row.count;
        for (int target = 0; target < row.count; target++, place++) {
            if (scoring->keeps_type && row.wide)
                ((double *)batch->scores)[place] = row.values[target];
            else ((float *)batch->scores)[place] = (float)row.values[target];
        }
    }
}
