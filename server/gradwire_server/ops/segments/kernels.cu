// A thread takes one element of the output, and goes through its segment's rows in their order.

constexpr int MAX = 0, PROD = 2;

extern "C" __global__ void reduce(const T* __restrict__ rows, const i64* sources, const i64* offsets,
                                  T* __restrict__ output, i64 size, i64 width, int kind) {
  const i64 i = thread_number(), segment = i / width, column = i - segment * width;
  if (i >= size || offsets[segment] == offsets[segment + 1]) return;
  T best = rows[sources[offsets[segment]] * width + column];
  Total product = best;
  for (i64 entry = offsets[segment] + 1; entry < offsets[segment + 1]; ++entry) {
    const T x = rows[sources[entry] * width + column];
    if (kind == PROD) product *= x;
    else if (x != x || (kind == MAX ? x > best : x < best)) best = x;
  }
  output[i] = kind == PROD ? (T)product : best;
}
