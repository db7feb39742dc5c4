// ---- SparseFillEmptyRows. The entries come sorted by row: row r has offsets[r] to offsets[r + 1].

// Over rows + 1 places, so that the last prefix sum of `marks` counts the empty rows.
extern "C" __global__ void mark_empty_rows(const i64* offsets, bool* is_empty, i64* marks, i64 rows) {
  const i64 row = thread_number();
  if (row > rows) return;
  marks[row] = row < rows && offsets[row] == offsets[row + 1];
  if (row < rows) is_empty[row] = marks[row];
}

extern "C" __global__ void report_empty_rows(const i64* empty_before, i64* report, i64 rows) {
  if (thread_number() == 0) report[2] = empty_before[rows];
}

// One of the two index pointers is null.
extern "C" __global__ void move_entries(const int* as_int32, const i64* as_int64, const T* values,
                                        const i64* sorted_rows, const i64* order, const i64* empty_before,
                                        i64* output_indices, T* output_values, i64* places, i64 count, i64 rank) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 entry = order[i], place = i + empty_before[sorted_rows[i]];
  places[entry] = place;
  output_values[place] = values[entry];
  for (i64 axis = 0; axis < rank; ++axis) {
    const i64 at = entry * rank + axis;
    output_indices[place * rank + axis] = as_int32 ? as_int32[at] : as_int64[at];
  }
}

extern "C" __global__ void add_defaults(const bool* is_empty, const i64* offsets, const i64* empty_before,
                                        const T* default_value, i64* output_indices, T* output_values,
                                        i64 rows, i64 rank) {
  const i64 row = thread_number();
  if (row >= rows || !is_empty[row]) return;
  const i64 place = offsets[row] + empty_before[row];
  output_values[place] = *default_value;
  for (i64 axis = 0; axis < rank; ++axis) output_indices[place * rank + axis] = axis == 0 ? row : 0;
}

// ---- SparseFillEmptyRowsGrad.

// A thread takes this many entries, so that their loads are in flight together.
constexpr int ENTRIES = 4;

extern "C" __global__ void gather(const int* as_int32, const i64* as_int64, const T* __restrict__ gradients,
                                  T* __restrict__ d_values, bool* __restrict__ named, i64* fault, i64 count,
                                  i64 limit) {
  const i64 first = (i64)blockIdx.x * BLOCK * ENTRIES + threadIdx.x;
  i64 places[ENTRIES];
  T values[ENTRIES] = {};
  for (int entry = 0; entry < ENTRIES; ++entry) {
    const i64 i = smaller(first + entry * BLOCK, count - 1);
    places[entry] = as_int32 ? as_int32[i] : as_int64[i];
  }
  for (int entry = 0; entry < ENTRIES; ++entry) {
    if ((u64)places[entry] < (u64)limit) values[entry] = gradients[places[entry]];
  }
#pragma unroll
  for (int entry = 0; entry < ENTRIES; ++entry) {
    const i64 i = first + entry * BLOCK;
    if (i >= count) return;
    d_values[i] = values[entry];
    if ((u64)places[entry] < (u64)limit) named[places[entry]] = true;
    else atomicMin((u64*)fault, (u64)i);
  }
}

// A tree of fixed shape, so the bits never vary. Thread 0 gets the sum.
__device__ inline Total block_sum(Total own) {
  __shared__ Total totals[BLOCK];
  totals[threadIdx.x] = own;
  for (unsigned half = BLOCK / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) totals[threadIdx.x] += totals[threadIdx.x + half];
  }
  return totals[threadIdx.x];
}

// `partials` holds one Total for each block.
extern "C" __global__ void sum_unnamed(const T* __restrict__ gradients, const bool* __restrict__ named,
                                       i64* partials, i64 size) {
  Total own = 0;
  struct alignas(LANES) Flags { bool at[LANES]; };
  const i64 packs = size / LANES, last = packs * LANES + thread_number();
#pragma unroll 4
  for (i64 i = thread_number(); i < packs; i += (i64)gridDim.x * BLOCK) {
    const Flags flags = reinterpret_cast<const Flags*>(named)[i];
    const Pack<LANES> pack = load<LANES>(gradients, i * LANES);
    for (int lane = 0; lane < LANES; ++lane) own += flags.at[lane] ? 0 : widen(pack.at[lane]);
  }
  if (last < size && !named[last]) own += widen(gradients[last]);
  own = block_sum(own);
  if (threadIdx.x == 0) reinterpret_cast<Total*>(partials)[blockIdx.x] = own;
}

extern "C" __global__ void sum_partials(const i64* partials, T* d_default_value, i64 count) {
  Total own = 0;
  for (i64 i = threadIdx.x; i < count; i += BLOCK) own += reinterpret_cast<const Total*>(partials)[i];
  own = block_sum(own);
  if (threadIdx.x == 0) *d_default_value = narrow<T>((C)own);
}
