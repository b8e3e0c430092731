// An eigen policy with 5-bit weights, in 84 bytes.
//
// Task: CartPole-v1
// Score: not measured for this file; distill eval measures it

#ifndef POLICY_POLICY_H
#define POLICY_POLICY_H

#include <stdint.h>

#define POLICY_INPUTS 4
// The action is from 0 to 1.

// obs[i] is input i times 2**OBS_SHIFTS[i], saturated with policy_clip(value, -32767, 32767).
// Pass -32768 for an invalid reading, such as NaN, to get the action nearest to zero.
#define POLICY_OBS_SHIFTS {14, 14, 14, 14}

#ifdef __AVR__
#include <avr/pgmspace.h>
#define POLICY_FLASH PROGMEM
#define POLICY_BYTE(x) pgm_read_byte(&(x))
#define POLICY_INT(x) ((int16_t)pgm_read_word(&(x)))
#else
#define POLICY_FLASH
#define POLICY_BYTE(x) (x)
#define POLICY_INT(x) (x)
#endif

// A 64-bit word is kept as its bytes, lowest first, which small processors read fastest.
#define POLICY_PAIR(w, n) (uint8_t)((w) >> (n) & 255), (uint8_t)((w) >> ((n) + 8) & 255)
#define POLICY_HALF(w, n) POLICY_PAIR(w, n), POLICY_PAIR(w, (n) + 16)
#define POLICY_WORD(w) POLICY_HALF(w##ULL, 0), POLICY_HALF(w##ULL, 32)

#if defined(__AVR__) && 182 > (RAMEND + 1 - RAMSTART) / 8 * 7
#error "policy needs 182 bytes of RAM, which leaves less than an eighth of this board's"
#endif

static const int16_t policy_A[12] POLICY_FLASH = {
    1514, -253, 2172, -1526, 806, -99, 146, 365, 701, 397, 1064, 1706,
};
static const uint8_t policy_B_IDX[4 * 8] POLICY_FLASH = {
    POLICY_WORD(0x6BF95B66B4C08FA), POLICY_WORD(0x7CE12F416D54A0B), POLICY_WORD(0x96BAD7FB1360414),
    POLICY_WORD(0x7C6327C98D6420A),
};
static const int16_t policy_K[12] POLICY_FLASH = {
    4351, -9517, 26103, 1631, 6254, 9517, 3535, 14955, 20393, 2447, 13867, 21209,
};

static inline int16_t policy_clip(int32_t value, int16_t low, int16_t high) {
    return (int16_t)(value < low ? low : value > high ? high : value);
}

// Divides by 2**bits and rounds. Like all compilers in use, it takes >> to keep the sign.
static inline int32_t policy_shift(int32_t value, uint8_t bits) {
    if (bits > 8) {  // small processors move whole bytes at once, but bits one by one
        value = (int32_t)(int16_t)(value >> 16) * 256 + (uint8_t)(value >> 8);
        bits -= 8;
    }
    return bits ? ((value >> (bits - 1)) + 1) >> 1 : value;
}

struct policy_cursor {
    const uint8_t *byte;
    uint8_t skip, left;  // the bits of this byte already read, and the integers left in this word
};

// Reads the next packed integer. They fill each word's 63 bits from the lowest up.
static inline uint8_t policy_next(struct policy_cursor *cursor, uint8_t bits) {
    const uint8_t skip = cursor->skip;
    uint16_t window = POLICY_BYTE(*cursor->byte);
    cursor->skip += bits;
    if (cursor->skip & 8) {
        cursor->byte++;
        cursor->skip &= 7;
        window |= (uint16_t)POLICY_BYTE(*cursor->byte) << 8;
        window = (uint16_t)(window << (uint8_t)(8 - skip)) >> 8;  // fewer steps than >> skip
    } else {
        window = (uint8_t)window >> skip;
    }
    if (--cursor->left == 0) {
        cursor->byte += 8 - 63 / bits * bits / 8;
        cursor->skip = 0;
        cursor->left = 63 / bits;
    }
    return (uint8_t)(window & ((1U << bits) - 1));
}

// y = x times a packed matrix, whose last index means zero. No int16 input can overflow the sums.
static inline void policy_multiply_packed(
    int16_t *y, const int16_t *x, int rows, int columns,
    const uint8_t *words, uint8_t bits, int16_t low, uint8_t step, uint8_t shift
) {
    const uint8_t zero = (uint8_t)((1 << bits) - 2);
    struct policy_cursor cursor = {words, 0, (uint8_t)(63 / bits)};
    int32_t sums[12] = {0};
    for (int i = 0; i < rows; i++) {
        for (int32_t *sum = sums; sum != sums + columns; sum++) {
            const uint8_t index = policy_next(&cursor, bits);
            if (index != zero) *sum += (int32_t)x[i] * (int16_t)(low + (int16_t)step * index);
        }
    }
    for (int j = 0; j < columns; j++) y[j] = policy_clip(policy_shift(sums[j], shift), -8191, 8191);
}

// The first of equal values wins.
static inline int policy_argmax(const int16_t *x, int count) {
    int best = 0;
    for (int i = 1; i < count; i++) {
        if (x[i] > x[best]) best = i;
    }
    return best;
}

static inline int policy(const int16_t *obs) {
    for (int i = 0; i < 4; i++) {
        if (obs[i] < -32767) return 0;
    }
    int16_t L[12];
    policy_multiply_packed(L, obs, 4, 12, policy_B_IDX, 5, -1845, 128, 10);
    int16_t neurons[2];
    for (int neuron = 0; neuron < 2; neuron++) {
        int32_t most = 0, least = 0;
        for (int e = 0; e < 6; e++) {
            const int j = neuron * 6 + e;
            const int16_t slope = (int16_t)((int32_t)(int16_t)(4 * L[j]) * POLICY_INT(policy_K[j]) >> 16);
            const int32_t bend = policy_shift((int32_t)slope * L[j], 15);
            const int32_t value = (int32_t)POLICY_INT(policy_A[j]) + L[j] + bend;
            most = e == 0 || value > most ? value : most;
            least = e == 0 || value < least ? value : least;
        }
        neurons[neuron] = policy_clip(most + least, -8191, 8191);
    }
    return policy_argmax(neurons, 2);
}

#endif
