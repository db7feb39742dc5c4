// One pass turns [outer, count, inner] into [outer, parts, inner]. Part p takes every parts-th
// element from p on, so neighbouring threads read neighbouring memory whatever `inner` is.

struct Share {
  i64 first, step, count, part;

  __device__ Share(i64 all, i64 parts, i64 inner) {
    const i64 row = thread_number() / inner;
    part = row % parts;
    first = (row / parts * all + part) * inner + thread_number() % inner;
    step = parts * inner;
    count = (all - part + parts - 1) / parts;
  }
};

extern "C" __global__ void total(const T* __restrict__ values, T* __restrict__ results, i64 size, i64 count,
                                 i64 parts, i64 inner, i64 divisor) {
  if (thread_number() >= size) return;
  const Share share(count, parts, inner);
  T sum = 0;
  for (i64 k = 0; k < share.count; ++k) sum = plus(sum, values[share.first + k * share.step]);
  results[thread_number()] = sum / (T)divisor;
}

extern "C" __global__ void product(const T* __restrict__ values, T* __restrict__ results, i64 size, i64 count,
                                   i64 parts, i64 inner) {
  if (thread_number() >= size) return;
  const Share share(count, parts, inner);
  Total found = 1;
  for (i64 k = 0; k < share.count; ++k) found *= values[share.first + k * share.step];
  results[thread_number()] = found;
}

extern "C" __global__ void extreme(const T* __restrict__ values, T* __restrict__ results, i64 size, i64 count,
                                   i64 parts, i64 inner, bool least) {
  if (thread_number() >= size) return;
  const Share share(count, parts, inner);
  T best = values[share.first];
  for (i64 k = 1; k < share.count; ++k) {
    const T value = values[share.first + k * share.step];
    if (value != value || (least ? value < best : value > best)) best = value;
  }
  results[thread_number()] = best;
}

// `places` tells where each value came from. In the first pass it is null.
extern "C" __global__ void arg_max(const T* __restrict__ values, const i64* __restrict__ places,
                                   T* __restrict__ results, i64* __restrict__ result_places, i64 size,
                                   i64 count, i64 parts, i64 inner) {
  if (thread_number() >= size) return;
  const Share share(count, parts, inner);
  T best = 0;
  i64 best_place = 0;
  for (i64 k = 0; k < share.count; ++k) {
    const i64 at = share.first + k * share.step, place = places ? places[at] : share.part + k * parts;
    const T value = values[at] == values[at] ? values[at] : (T)__int_as_float(0xFF800000);
    if (k == 0 || value > best || (value == best && place < best_place)) best = value, best_place = place;
  }
  results[thread_number()] = best;
  result_places[thread_number()] = best_place;
}
