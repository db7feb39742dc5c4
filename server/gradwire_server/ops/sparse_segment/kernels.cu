// Each output row is a sum of source rows. The entries come sorted by output row (`keys`), so one
// thread adds each output element in a fixed order, with no floating-point atomics.
//
// A very hot row would keep its threads long after all others have finished. So the entries are cut
// into stretches; those that lie inside one row are summed first, in parallel, and the row then
// adds their sums.

constexpr int SUM = 0, MEAN = 1;

__device__ inline C divisor(int reduction, i64 size) {
  return reduction == SUM ? 1 : reduction == MEAN ? (C)size : (C)sqrt(size * ((C)1 * 1.0f));
}

// report[2] gets the first position whose id is below the one before, and report[3] the last id if
// it is asked for. A graph takes any number in a report for a fault.
extern "C" __global__ void check_order(const i64* ids, i64* report, i64 count, bool tells_last) {
  const i64 i = thread_number();
  if (i >= count) return;
  if (i > 0 && ids[i] < ids[i - 1]) atomicMin((u64*)report + 2, (u64)i);
  if (tells_last && i == count - 1) report[3] = ids[i];
}

extern "C" __global__ void count_entries(const i64* ids, i64* sizes, i64 count) {
  const i64 i = thread_number();
  if (i < count) atomicAdd((u64*)sizes + ids[i], (u64)1);
}

// `order` names an entry for each sorted key. The outputs may be `keys` and `order` themselves.
extern "C" __global__ void follow_order(const i64* keys, const i64* order, const i64* ids, const T* weights,
                                        const i64* sizes, int reduction, i64* sorted_keys, i64* sources,
                                        C* sorted_weights, i64 count) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 entry = order[i], id = ids[entry];
  sorted_weights[i] = weights ? widen(weights[entry]) : sizes ? 1 / divisor(reduction, sizes[id]) : 1;
  sorted_keys[i] = keys[i];
  sources[i] = id;
}

extern "C" __global__ void dots(const T* grad, const i64* ids, const T* data, const i64* rows, T* output,
                                i64 count, i64 width) {
  const i64 i = thread_number();
  if (i >= count) return;
  double sum = 0;
  for (i64 k = 0; k < width; ++k) sum += times(widen(grad[ids[i] * width + k]), widen(data[rows[i] * width + k]));
  output[i] = narrow<T>(sum);
}

// 1 where a new key starts, over count + 1 places, so that the last prefix sum counts the keys.
extern "C" __global__ void mark_starts(const i64* keys, i64* marks, i64 count) {
  const i64 i = thread_number();
  if (i <= count) marks[i] = i < count && (i == 0 || keys[i] != keys[i - 1]);
}

// From those prefix sums: where each distinct key starts, and their number in report[2].
extern "C" __global__ void distinct_offsets(const i64* ranks, i64* offsets, i64* report, i64 count) {
  const i64 i = thread_number();
  if (i > count) return;
  if (i == count || ranks[i + 1] != ranks[i]) offsets[ranks[i]] = i;
  if (i == count) report[2] = ranks[i];
}

extern "C" __global__ void distinct_keys(const i64* keys, const i64* offsets, int* as_int32, i64* as_int64,
                                         i64 rows) {
  const i64 row = thread_number();
  if (row >= rows) return;
  if (as_int32) as_int32[row] = keys[offsets[row]];
  else as_int64[row] = keys[offsets[row]];
}

struct Entries {
  const T* __restrict__ source;
  const i64* __restrict__ rows;
  const C* __restrict__ weights;
  i64 width, stretch;

  template <int N> __device__ void add(i64 first, i64 end, i64 column, C (&sums)[N]) const {
#pragma unroll 4
    for (i64 i = first; i < end; ++i) {
      const i64 row = rows[i];
      const C weight = weights ? weights[i] : 1;
      const Pack<N> pack = load<N>(source, row * width + column);
      for (int lane = 0; lane < N; ++lane) sums[lane] = plus(sums[lane], times(weight, widen(pack.at[lane])));
    }
  }
};

template <int N> __device__ void sum_stretch(Entries entries, const i64* keys, C* partials, i64 stretches) {
  const i64 element = thread_number() * N, index = element / entries.width;
  if (index >= stretches) return;
  const i64 first = index * entries.stretch, end = first + entries.stretch;
  if (keys[first] != keys[end - 1]) return;
  C sums[N] = {};
  entries.add(first, end, element - index * entries.width, sums);
  for (int lane = 0; lane < N; ++lane) partials[element + lane] = sums[lane];
}

template <int N>
__device__ Pack<N> sum_between(Entries entries, const C* partials, i64 first, i64 end, i64 column, int reduction) {
  const i64 stretch = entries.stretch;
  C sums[N] = {};
  i64 next = first;
  if (end - first >= stretch) {
    const i64 whole = (first + stretch - 1) / stretch, whole_end = end / stretch;
    entries.add(first, whole * stretch, column, sums);
#pragma unroll 4
    for (i64 index = whole; index < whole_end; ++index) {
      const C* partial = partials + index * entries.width + column;
      for (int lane = 0; lane < N; ++lane) sums[lane] = plus(sums[lane], partial[lane]);
    }
    next = whole_end * stretch;
  }
  entries.add(next, end, column, sums);
  if (reduction != SUM && end > first) {
    for (int lane = 0; lane < N; ++lane) sums[lane] /= divisor(reduction, end - first);
  }
  Pack<N> pack;
  for (int lane = 0; lane < N; ++lane) pack.at[lane] = narrow<T>(sums[lane]);
  return pack;
}

template <int N>
__device__ void sum_row(Entries entries, const C* partials, const i64* offsets, T* output, i64 rows, int reduction) {
  const i64 element = thread_number() * N, row = element / entries.width;
  if (row >= rows) return;
  const i64 column = element - row * entries.width;
  store(output, element, sum_between<N>(entries, partials, offsets[row], offsets[row + 1], column, reduction));
}

template <int N> __device__ void sum_run(Entries entries, const C* partials, const i64* keys, T* output, i64 count) {
  const i64 element = thread_number() * N, first = element / entries.width;
  if (first >= count || (first > 0 && keys[first - 1] == keys[first])) return;
  // Most runs are short, so the search for the end gallops.
  i64 end = first + 1, high = end;
  for (i64 stride = 1; high < count && keys[high] == keys[first]; stride *= 2) {
    end = high + 1;
    high = smaller(high + stride, count);
  }
  while (end < high) {
    const i64 middle = (end + high) / 2;
    if (keys[middle] == keys[first]) end = middle + 1;
    else high = middle;
  }
  store(output, element, sum_between<N>(entries, partials, first, end, element - first * entries.width, SUM));
}

// In these kernels a thread takes 16 bytes if the rows are whole packs, and one element if not.
extern "C" __global__ void sum_stretches(const T* source, const i64* source_rows, const C* weights, i64 width,
                                         i64 stretch, C* partials, const i64* keys, i64 stretches) {
  const Entries entries = {source, source_rows, weights, width, stretch};
  if (width % LANES == 0) sum_stretch<LANES>(entries, keys, partials, stretches);
  else sum_stretch<1>(entries, keys, partials, stretches);
}

extern "C" __global__ void sum_rows(const T* source, const i64* source_rows, const C* weights, i64 width,
                                    i64 stretch, const C* partials, const i64* offsets, T* output, i64 rows,
                                    int reduction) {
  const Entries entries = {source, source_rows, weights, width, stretch};
  if (width % LANES == 0) sum_row<LANES>(entries, partials, offsets, output, rows, reduction);
  else sum_row<1>(entries, partials, offsets, output, rows, reduction);
}

// The output has a row for each entry. Only that of a key's first entry is written.
extern "C" __global__ void sum_runs(const T* source, const i64* source_rows, const C* weights, i64 width,
                                    i64 stretch, const C* partials, const i64* keys, T* output, i64 count) {
  const Entries entries = {source, source_rows, weights, width, stretch};
  if (width % LANES == 0) sum_run<LANES>(entries, partials, keys, output, count);
  else sum_run<1>(entries, partials, keys, output, count);
}
