// x @ W on a CPU, for a W of 8-bit or 4-bit codes. No weight is ever written out as a float: each
// goes from memory to a register, meets a 16-bit copy of x there, and is forgotten.
// `jax_product` in quantized_product.py is the same product in JAX, and kernel.py builds this file.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <thread>
#include <vector>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace {

constexpr int64_t GROUP = 16, STRIP = 8;  // as in packing.py
constexpr int64_t TASK = 8 * STRIP;       // the outputs that a thread takes on at a time
constexpr int64_t AHEAD = 2048;           // bytes: ask for codes this long before they are needed
constexpr std::chrono::microseconds LINGER{200};

// Eight numbers that are worked on as one. The compiler picks the processor's own instructions.
using Ints = int32_t __attribute__((vector_size(32)));
using Floats = float __attribute__((vector_size(32)));

// One row of x, as `unit` times 16-bit integers.
struct Row {
  float unit, total = 0;
  std::vector<int16_t> digits;
  std::vector<float> group_sums;

  Row(const std::vector<float>& padded) : digits(padded.size()), group_sums(padded.size() / GROUP) {
    const float* x = padded.data();
    const int64_t inputs = padded.size();
    float largest = 1e-30f, size = 0, sum = 0;
#pragma omp simd reduction(max : largest) reduction(+ : size, sum)
    for (int64_t i = 0; i < inputs; i++) {
      float magnitude = std::abs(x[i]);
      largest = largest > magnitude ? largest : magnitude, size += magnitude, sum += x[i];
    }
    // The second bound keeps any sum of products with codes inside 32 bits: 128 * 16e6 < 2^31.
    unit = std::max(largest / 32767, size / 16e6f), total = sum;
    if (!std::isfinite(size)) return;  // NaN has no digits, and reaches y through `total`
    const float per_unit = 1 / unit;
    for (int64_t i = 0; i < inputs; i++) digits[i] = std::nearbyint(x[i] * per_unit);
    for (size_t g = 0; g < group_sums.size(); g++) {
      int32_t group = 0;
      for (int64_t i = 0; i < GROUP; i++) group += digits[g * GROUP + i];
      group_sums[g] = group;
    }
  }
};

// One output from int8 codes. The compiler turns the loop into 16 or 32 products at a time.
float dot_int8(const int16_t* x, const int8_t* codes, int64_t inputs) {
  for (int64_t i = 0; i < inputs; i += 64) __builtin_prefetch(codes + i + AHEAD);
  int32_t sum = 0;
  for (int64_t i = 0; i < inputs; i++) sum += x[i] * codes[i];
  return sum;
}

// Each 32-bit lane holds two 16-bit numbers. Multiply a's by b's, and add the two products.
Ints pair_products(Ints a, Ints b) {
#ifdef __AVX2__
  return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#else
  return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
#endif
}

template <typename Value>
Value load(const void* address) {
  Value value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

Floats widen(const int8_t* bytes) {
#ifdef __AVX2__
  return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(bytes)));
#else
  using Bytes = int8_t __attribute__((vector_size(8)));
  return __builtin_convertvector(load<Bytes>(bytes), Floats);
#endif
}

// Eight outputs from int4 levels. A code is low + step * level, so step and low apply once a group.
Floats dot_int4(const Row& x, const uint32_t* levels, const int8_t* step, const int8_t* low) {
  Floats from_levels = {}, from_lows = {};
  const int16_t* digits = x.digits.data();
  for (float group_sum : x.group_sums) {
    __builtin_prefetch(levels + AHEAD / 4);
    Ints sums = {};
    for (int word = 0; word < 2; word++, levels += STRIP) {
      for (int shift = 0; shift < 16; shift += 4, digits += 2) {
        Ints two_levels = (load<Ints>(levels) >> shift) & 0x000F000F;
        sums += pair_products(two_levels, Ints{} + load<int32_t>(digits));
      }
    }
    from_levels += widen(step) * __builtin_convertvector(sums, Floats);
    from_lows += widen(low) * group_sum;
    step += STRIP, low += STRIP;
  }
  return from_levels + from_lows;
}

// work(0) to work(tasks - 1), in one stretch for each thread. A thread that has finished its own
// stretch helps with the others, so nobody ever waits for a thread that has not woken up.
struct Job {
  struct alignas(64) Count { std::atomic<int64_t> value{0}; };
  int64_t threads, tasks;
  std::function<void(int64_t)> work;
  std::vector<Count> taken = std::vector<Count>(threads);
  Count joined, done;

  void help() {
    int64_t me = joined.value++, mine = 0;
    for (int64_t turn = 0; turn < threads; turn++) {
      int64_t share = (me + turn) % threads, first = tasks * share / threads;
      int64_t count = tasks * (share + 1) / threads - first;
      for (int64_t n; (n = taken[share].value++) < count; mine++) work(first + n);
    }
    done.value += mine;
  }
};

// Run a job on this thread and on XLA's own. Waking one of those takes as long as a small product,
// so a helper that has finished watches for the next job a moment before it goes back.
void share_out(ffi::ThreadPool& pool, std::shared_ptr<Job> job) {
  static auto& latest = *new std::shared_ptr<Job>;  // never destroyed: a helper may outlive `main`
  static std::atomic<int64_t> posted{0}, helpers{0};
  std::atomic_store(&latest, job);
  posted++;
  for (int64_t missing = job->threads - 1 - helpers; missing > 0; missing--) {
    helpers++;
    pool.Schedule([] {
      for (int64_t seen = 0; seen != posted;) {
        seen = posted;
        std::atomic_load(&latest)->help();
        auto until = std::chrono::steady_clock::now() + LINGER;
        while (seen == posted && std::chrono::steady_clock::now() < until) {}
      }
      helpers--;
    });
  }
  job->help();
  for (int64_t spins = 0; job->done.value < job->tasks; spins++)
    if (spins > 100'000) std::this_thread::yield();  // a helper has lost its core
}

// `stored` is the int8 codes, or the three arrays of a `Packed`. The rest are `Quantized`'s fields.
ffi::Error product(ffi::ThreadPool pool, ffi::BufferR2<ffi::F32> x, ffi::BufferR2<ffi::F32> floats,
                   ffi::BufferR1<ffi::S32> outliers, ffi::RemainingArgs stored,
                   ffi::ResultBufferR2<ffi::F32> y) {
  const int64_t count = x.dimensions()[0], inputs = x.dimensions()[1];
  const int64_t outputs = floats.dimensions()[1], few = outliers.element_count();
  const int64_t groups = (inputs + GROUP - 1) / GROUP;
  auto part = [&](size_t n) {
    return n < stored.size() ? (int8_t*)stored.get<ffi::AnyBuffer>(n)->untyped_data() : nullptr;
  };
  const int8_t *codes = part(0), *step = part(1), *low = part(2);
  std::vector<Row> rows;
  std::vector<float> coded(groups * GROUP);  // a row, with zeros for the entries that meet outliers
  for (int64_t t = 0; t < count; t++) {
    std::copy_n(x.typed_data() + t * inputs, inputs, coded.data());
    for (int64_t k = 0; k < few; k++) coded[outliers.typed_data()[k]] = 0;
    rows.emplace_back(coded);
  }

  auto work = [&](int64_t task) {
    const int64_t first = task * TASK, width = std::min(TASK, outputs - first);
    const float *scales = floats.typed_data() + first, *offsets = scales + outputs;
    for (int64_t k = 0; k < 2 + few; k++)
      for (int64_t o = 0; o < width; o += 16) __builtin_prefetch(scales + k * outputs + o);
    for (int64_t t = 0; t < count; t++) {  // the codes stay in the processor's cache meanwhile
      const Row& row = rows[t];
      float sums[TASK];
      for (int64_t o = 0; o < width && !step; o++)
        sums[o] = dot_int8(row.digits.data(), codes + (first + o) * inputs, inputs);
      for (int64_t o = 0; o < width && step; o += STRIP) {
        int64_t at = (first + o) * groups;
        Floats eight = dot_int4(row, (const uint32_t*)codes + 2 * at, step + at, low + at);
        std::memcpy(sums + o, &eight, sizeof eight);
      }
      for (int64_t o = 0; o < width; o++)
        sums[o] = sums[o] * row.unit * scales[o] + row.total * offsets[o];
      for (int64_t k = 0; k < few; k++) {
        float entry = x.typed_data()[t * inputs + outliers.typed_data()[k]];
        const float* weights = scales + (2 + k) * outputs;
        for (int64_t o = 0; o < width; o++) sums[o] += entry * weights[o];
      }
      std::copy_n(sums, width, y->typed_data() + t * outputs + first);
    }
  };
  int64_t tasks = (outputs + TASK - 1) / TASK, worthwhile = count * inputs * outputs >> 17;
  int64_t threads = std::max<int64_t>(std::min({pool.num_threads(), tasks, worthwhile}), 1);
  share_out(pool, std::shared_ptr<Job>(new Job{threads, tasks, work}));
  return ffi::Error::Success();
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(quantized_product, product,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::ThreadPool>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Arg<ffi::BufferR2<ffi::F32>>()
                                  .Arg<ffi::BufferR1<ffi::S32>>()
                                  .RemainingArgs()
                                  .Ret<ffi::BufferR2<ffi::F32>>());
