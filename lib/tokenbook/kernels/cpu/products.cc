// The tiled product. A weight goes from memory to a register, is widened there, and meets up to
// ROWS rows of x before it is forgotten.

#include "products.h"
#include "vectors.h"

// A format says how WORDS rows of a strip become STEPS vectors of weights. Each step meets the
// next 32 bits of x: one float, or two 16-bit integers.
INLINE Words word(const uint32_t* unit, int row) { return load<Words>(unit + row * STRIP); }

template <typename Vector>
struct Plain {
  using Sums = Vector;
  static constexpr int WORDS = 2, STEPS = 2;
  static INLINE Sums weights(const uint32_t* unit, int step) { return Sums(word(unit, step)); }
};

struct BFloat16 {  // a bfloat16 is the upper half of a float32
  using Sums = Floats;
  static constexpr int WORDS = 1, STEPS = 2;
  static INLINE Sums weights(const uint32_t* unit, int step) {
    return Floats(step ? word(unit, 0) & 0xFFFF0000 : word(unit, 0) << 16);
  }
};

struct Int8 {  // a word's first step takes its codes 0 and 2, and its second 1 and 3
  using Sums = Ints;
  static constexpr int WORDS = 1, STEPS = 2, CODES = 4;
  static INLINE Sums weights(const uint32_t* unit, int step) {
    return Ints(Shorts(step ? word(unit, 0) : word(unit, 0) << 8) >> 8);
  }
};

struct Int4 {  // four words of levels, and one with the step and the low of both groups
  using Sums = Ints;
  static constexpr int WORDS = 5, STEPS = 16, CODES = 8;
  static INLINE Sums weights(const uint32_t* unit, int step) {
    const Words half = step < 8 ? word(unit, 4) & 0xFFFF : word(unit, 4) >> 16;
    const Shorts grid = Shorts(half | half << 16);
    const Shorts levels = Shorts(word(unit, step / 4) >> 4 * (step % 4)) & 15;
    return Ints((grid >> 8) + (grid & 255) * levels);
  }
};

// Asks for memory before it is needed: `pace` bytes further with each row of a strip.
struct Prefetcher {
  const char* next;
  int64_t pace;

  INLINE void advance() {
    UNROLLED (int line = 0; line < 4 * STRIP; line += 64) __builtin_prefetch(next + line);
    next += pace;
  }
};

// One tile: R rows of x, each of `steps` items, times one strip. The sums stay in registers.
template <typename Format, int R>
void multiply_tile(const uint32_t* x, int64_t steps, const uint32_t* strip, Prefetcher& ahead,
                   typename Format::Sums (*result)[PARTS]) {
  using Sums = typename Format::Sums;
  constexpr int SETS = R < 3 ? 2 : 1;  // with few rows, each addition would wait for the last
  // A long sum of floats rounds away more of each term, so floats are added up in blocks.
  const int64_t block = std::is_same_v<Sums, Floats> ? 128 : steps;
  Prefetcher prefetcher = ahead;
  for (int64_t done = 0; done < steps; done += block) {
    Sums sums[SETS][R][PARTS] = {};
    for (const uint32_t* end = x + std::min(block, steps - done); x < end; x += Format::STEPS) {
      UNROLLED (int row = 0; row < Format::WORDS; row++) prefetcher.advance();
      UNROLLED (int step = 0; step < Format::STEPS; step++) {
        Sums weights[PARTS];
        UNROLLED (int p = 0; p < PARTS; p++) weights[p] = Format::weights(strip + p * LANES, step);
        UNROLLED (int r = 0; r < R; r++) UNROLLED (int p = 0; p < PARTS; p++) {
          Sums& sum = sums[step % SETS][r][p];
          sum = multiply_add(sum, weights[p], x + r * steps + step);
        }
      }
      strip += Format::WORDS * STRIP;
    }
    UNROLLED (int r = 0; r < R; r++) UNROLLED (int p = 0; p < PARTS; p++) {
      const Sums sum = SETS == 2 ? sums[0][r][p] + sums[SETS - 1][r][p] : sums[0][r][p];
      result[r][p] = done ? result[r][p] + sum : sum;
    }
  }
  ahead = prefetcher;
}

// The tile for `rows` rows, which is at most R.
template <typename Format, int R = ROWS, typename... Arguments>
INLINE void multiply(int64_t rows, Arguments&&... arguments) {
  if constexpr (R > 1)
    if (rows < R) return multiply<Format, R - 1>(rows, arguments...);
  multiply_tile<Format, R>(arguments...);
}

struct Tiles : Product {
  // Calls `finish(strip, first row, rows, prefetcher, result)` for every tile, and stores it.
  template <typename Finish>
  void each_tile(const Threads& threads, Finish finish) const {
    constexpr int64_t AHEAD = 2048;  // bytes
    const int64_t tiles = (rows + ROWS - 1) / ROWS;
    threads.share((outputs + STRIP - 1) / STRIP, rows * inputs * outputs, [&](int64_t n) {
      const uint32_t* strip = strips + n * depth * STRIP;
      const int64_t width = std::min<int64_t>(STRIP, outputs - n * STRIP);
      // Several tiles find this strip in the processor's cache, and each fetches part of the next.
      Prefetcher ahead{(const char*)strip + (tiles > 1 ? 4 * depth * STRIP : AHEAD),
                       (4 * STRIP + tiles - 1) / tiles};
      for (int64_t tile = 0; tile < tiles; tile++) {
        const int64_t first = rows * tile / tiles, count = rows * (tile + 1) / tiles - first;
        Floats result[ROWS][PARTS];
        finish(strip, first, count, ahead, result);
        for (int64_t r = 0; r < count; r++) {
          float* to = y + (first + r) * outputs + n * STRIP;
          if (width == STRIP) std::memcpy(to, result[r], 4 * STRIP);  // a few instructions
          else std::memcpy(to, result[r], 4 * width);
        }
      }
    });
  }

  template <typename Format>
  void with_floats(const Threads& threads) const {
    each_tile(threads, [&](auto strip, int64_t first, int64_t count, auto& ahead, auto result) {
      multiply<Format>(count, (const uint32_t*)x + first * inputs, inputs, strip, ahead, result);
    });
  }

  // A weight is offset + scale * code. So a strip's codes meet x in integers, and then comes a row
  // of scales. The offsets and the outliers' weights follow, as a small float32 matrix.
  template <typename Format>
  void with_codes(const Threads& threads) const {
    const int64_t steps = inputs / 2, rest = (few + 2) / 2 * 2;
    const int64_t code_words = steps / Format::STEPS * Format::WORDS * STRIP;
    const std::unique_ptr<uint32_t[]> digits(new uint32_t[rows * steps]);
    std::vector<float> units(rows), others(rows * rest);
    threads.share(rows, rows > ROWS ? 32 * rows * inputs : 0, [&](int64_t r) {
      units[r] = round_row<Format::CODES>(x + r * inputs, &digits[r * steps], &others[r * rest]);
    });
    each_tile(threads, [&](auto strip, int64_t first, int64_t count, auto& ahead, auto result) {
      Ints sums[ROWS][PARTS];
      multiply_codes<Format>(first, count, &digits[first * steps], strip, ahead, sums);
      const uint32_t* scales = strip + code_words;
      ahead.advance();
      multiply<Plain<Floats>>(count, (const uint32_t*)&others[first * rest], rest, scales + STRIP,
                              ahead, result);
      for (int64_t r = 0; r < count; r++) UNROLLED (int p = 0; p < PARTS; p++) {
        const Floats scale = load<Floats>(scales + p * LANES) * units[first + r];
        result[r][p] += scale * __builtin_convertvector(sums[r][p], Floats);
      }
    });
  }

  template <typename Format>
  void multiply_codes(int64_t first, int64_t count, const uint32_t* digits, const uint32_t* strip,
                      Prefetcher& ahead, Ints (*sums)[PARTS]) const {
    const int64_t steps = inputs / 2;
    if constexpr (!std::is_same_v<Format, Int4>) {
      multiply<Format>(count, digits, steps, strip, ahead, sums);
    } else if (rows < 3) {
      multiply<Format, 2>(count, digits, steps, strip, ahead, sums);
    } else {  // unpacking int4 takes too many registers, so the first tile does it for all
      thread_local std::vector<uint32_t> unpacked;
      unpacked.resize(steps * STRIP);
      uint32_t* codes = unpacked.data();
      for (int64_t at = 0; at < steps && !first; at += Format::STEPS) {
        UNROLLED (int step = 0; step < Format::STEPS; step++) UNROLLED (int p = 0; p < PARTS; p++)
          store(codes + (at + step) * STRIP + p * LANES, Format::weights(strip + p * LANES, step));
        strip += Format::WORDS * STRIP;
      }
      multiply<Plain<Ints>>(count, digits, steps, codes, ahead, sums);
    }
  }

  // Write a row of x as 16-bit integers, paired as a word of CODES codes needs them, and return
  // their unit. `others` gets the row's sum, for the offsets, and its entries for the outliers.
  template <int CODES>
  float round_row(const float* row, uint32_t* pairs, float* others) const {
    thread_local std::vector<float> copy;
    copy.assign(row, row + inputs);
    float* coded = copy.data();
    for (int64_t k = 0; k < few; k++) others[1 + k] = row[outliers[k]], coded[outliers[k]] = 0;
    Floats most = {}, size = {}, sum = {};
    for (int64_t i = 0; i < inputs; i += LANES) {
      const Floats entries = load<Floats>(coded + i), magnitudes = larger(entries, -entries);
      most = larger(most, magnitudes), size += magnitudes, sum += entries;
    }
    others[0] = total(sum);  // NaN has no digits, and reaches y through this
    // The second bound keeps any sum of products with codes inside 32 bits: 128 * 16e6 < 2^31.
    const float unit = std::max({largest(most) / 32767, total(size) / 16e6f, 1e-34f});
    const float per_unit = 1 / unit;
    for (int64_t i = 0; i < inputs; i += LANES)
      store(coded + i, load<Floats>(coded + i) * per_unit + ROUNDER);
    for (int64_t i = 0; i < inputs; i += CODES) UNROLLED (int k = 0; k < CODES / 2; k++)
      pairs[i / 2 + k] = (load<uint32_t>(coded + i + k) & 0xFFFF) |
                         load<uint32_t>(coded + i + k + CODES / 2) << 16;
    return unit;
  }
};

void Product::run(int64_t format, const Threads& threads) const {
  const Tiles tiles{*this};
  if (format == 0) tiles.with_floats<Plain<Floats>>(threads);
  if (format == 1) tiles.with_floats<BFloat16>(threads);
  if (format == 2) tiles.with_codes<Int8>(threads);
  if (format == 3) tiles.with_codes<Int4>(threads);
}
