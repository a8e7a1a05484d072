/* The kernel, built once for each instruction set. The file that includes it supplies:
 *
 *   Bits          a vector of BLOCK_ROWS bits, with the functions bits_of, bits_and and so on
 *   count_below   how many of SEARCHED_AT_ONCE sorted keys lie below a key
 *   KERNEL        the name of the function */

/* The trees that are added in one pass over the rows. */
enum { TREES_AT_ONCE = 8 };

#define Real float
#define FOR_REAL(name) name##_float
#include "sums.h"
#define Real double
#define FOR_REAL(name) name##_double
#include "sums.h"

#define SUMS(name, forest, ...)                                                                    \
    ((forest)->input == INPUT_DOUBLE ? name##_double : name##_float)(forest, __VA_ARGS__)

#include "slices.h"
#include "walk.h"

void KERNEL(const Forest *forest, const void *values, size_t rows, size_t columns,
            Scratch *scratch) {
    SUMS(clear_sums, forest, rows, scratch->sums);
    (rows < forest->sliced_from ? walk : slice)(forest, values, rows, columns, scratch);
}
