// ---- Where

// Over size + 1 places, so that the last prefix sum counts them.
extern "C" __global__ void mark_true(const bool* flags, i64* marks, i64 size) {
  const i64 i = thread_number();
  if (i <= size) marks[i] = i < size && flags[i];
}

extern "C" __global__ void list_true(const bool* flags, const i64* before, i64* places, i64 size) {
  const i64 i = thread_number();
  if (i < size && flags[i]) places[before[i]] = i;
}

// ---- TopKV2

constexpr int BY_ROW = -1;

// An integer of the value's size that sorts as it does. The two zeros tie, and a NaN is greatest.
__device__ inline int key_of(float x) {
  const int bits = x == 0 ? 0 : x == x ? __float_as_int(x) : ~0u >> 1;
  return bits < 0 ? bits ^ ~0u >> 1 : bits;
}
__device__ inline i64 key_of(double x) {
  const i64 bits = x == 0 ? 0 : x == x ? __double_as_longlong(x) : ~0ull >> 1;
  return bits < 0 ? bits ^ ~0ull >> 1 : bits;
}
template <typename Integer> __device__ inline Integer key_of(Integer x) { return x; }

// An element's place in the result is the number of those that beat it.
extern "C" __global__ void place_by_counting(const T* __restrict__ values, i64* __restrict__ places, i64 size,
                                             i64 length, i64 k) {
  const i64 i = thread_number(), row = i / length, own = i - row * length;
  if (i >= size) return;
  const auto key = key_of(values[i]);
  i64 ahead = 0;
  for (i64 other = 0; other < length && ahead < k; ++other) {
    const auto rival = key_of(values[row * length + other]);
    ahead += rival > key || (rival == key && other < own);
  }
  if (ahead < k) places[row * k + ahead] = own;
}

// What the next stable sort goes by: 32 bits of a falling key, or the row. `order` is null at first.
extern "C" __global__ void sort_words(const T* values, const i64* order, i64* words, i64 size, i64 length,
                                      int shift) {
  const i64 i = thread_number();
  if (i >= size) return;
  const i64 at = order ? order[i] : i;
  const u64 falling = key_of(values[at]) ^ (~0ull >> (65 - 8 * sizeof(T)));
  words[i] = shift == BY_ROW ? at / length : (unsigned)(falling >> shift);
}

extern "C" __global__ void take_first(const i64* order, i64* places, i64 size, i64 length, i64 k) {
  const i64 i = thread_number();
  if (i < size) places[i] = order[i / k * length + i % k] % length;
}

// ---- LowerBound and UpperBound

extern "C" __global__ void bisect(const T* __restrict__ rows, const T* __restrict__ values, i64* __restrict__ places,
                                  i64 size, i64 length, i64 count, bool after_ties) {
  const i64 i = thread_number();
  if (i >= size) return;
  const auto key = key_of(values[i]);
  i64 low = 0, high = length;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    const auto met = key_of(rows[i / count * length + middle]);
    if (met < key || (after_ties && met == key)) low = middle + 1;
    else high = middle;
  }
  places[i] = low;
}
