// Index work that the sparse families share: range checks, prefix sums and a stable sort.

// Copies one column as int64, with 0 for an entry outside [0, limit), so that later kernels are safe
// before the host has seen the fault. faults[slot] gets the first such position.
extern "C" __global__ void checked_copy(const T* __restrict__ indices, i64* __restrict__ copy, i64* faults,
                                        int slot, i64 count, i64 stride, i64 limit, bool drops) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 index = indices[i * stride];
  const bool inside = 0 <= index && index < limit;
  const bool dropped = drops && index < 0;
  copy[i] = inside ? index : dropped ? limit : 0;
  if (!inside && !dropped) atomicMin((u64*)faults + slot, (u64)i);
}

extern "C" __global__ void find_between(const T* __restrict__ values, i64* faults, i64 count, i64 least,
                                        i64 greatest) {
  const i64 i = thread_number();
  if (i < count && least <= values[i] && values[i] <= greatest) atomicMin((u64*)faults, (u64)i);
}

constexpr int SCAN_ITEMS = 8;

// Exclusive prefix sums within each tile of SCAN_ITEMS * BLOCK values, in place.
extern "C" __global__ void scan_tiles(i64* values, i64* tile_totals, i64 count) {
  __shared__ i64 warp_totals[BLOCK / 32];
  const i64 first = thread_number() * SCAN_ITEMS;
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  i64 items[SCAN_ITEMS], own = 0;
  for (int item = 0; item < SCAN_ITEMS; ++item) {
    items[item] = own;
    if (first + item < count) own += values[first + item];
  }
  i64 through = own;
  for (int distance = 1; distance < 32; distance *= 2) {
    const i64 earlier = __shfl_up_sync(WHOLE_WARP, through, distance);
    if (lane >= distance) through += earlier;
  }
  if (lane == 31) warp_totals[warp] = through;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) through += warp_totals[earlier];
  for (int item = 0; item < SCAN_ITEMS; ++item) {
    if (first + item < count) values[first + item] = through - own + items[item];
  }
  if (threadIdx.x == BLOCK - 1) tile_totals[blockIdx.x] = through;
}

extern "C" __global__ void add_tile_starts(i64* values, const i64* tile_starts, i64 count) {
  const i64 i = thread_number();
  if (i < count) values[i] += tile_starts[i / (SCAN_ITEMS * BLOCK)];
}

// One pass of a radix sort. A block is one warp, which takes its tile in order, 32 keys at a time.
constexpr int DIGITS = 256;
constexpr int SORT_TILE = 512;

// counts[digit][tile], so that its prefix sums are where each tile's keys of each digit go.
extern "C" __global__ void count_digits(const i64* __restrict__ keys, i64* __restrict__ counts, i64 count,
                                        int shift) {
  __shared__ int tally[DIGITS];
  for (int digit = threadIdx.x; digit < DIGITS; digit += 32) tally[digit] = 0;
  __syncthreads();
  const i64 first = (i64)blockIdx.x * SORT_TILE, end = smaller(first + SORT_TILE, count);
  for (i64 i = first + threadIdx.x; i < end; i += 32) atomicAdd(tally + (keys[i] >> shift) % DIGITS, 1);
  __syncthreads();
  for (int digit = threadIdx.x; digit < DIGITS; digit += 32) {
    counts[(i64)digit * gridDim.x + blockIdx.x] = tally[digit];
  }
}

// With no `values`, each key's value is its position.
extern "C" __global__ void scatter_digits(const i64* __restrict__ keys, const i64* __restrict__ values,
                                          const i64* __restrict__ starts, i64* __restrict__ sorted_keys,
                                          i64* __restrict__ sorted_values, i64 count, int shift) {
  __shared__ i64 next[DIGITS];
  for (int digit = threadIdx.x; digit < DIGITS; digit += 32) {
    next[digit] = starts[(i64)digit * gridDim.x + blockIdx.x];
  }
  const i64 first = (i64)blockIdx.x * SORT_TILE, end = smaller(first + SORT_TILE, count);
  for (i64 round = first; round < end; round += 32) {
    const i64 i = round + threadIdx.x;
    const bool exists = i < end;
    const i64 key = exists ? keys[i] : 0, value = exists && values ? values[i] : i;
    const int digit = exists ? (key >> shift) % DIGITS : DIGITS;
    const unsigned peers = __match_any_sync(WHOLE_WARP, digit);
    const int rank = __popc(peers & ((1u << threadIdx.x) - 1));
    __syncthreads();
    if (exists) {
      sorted_keys[next[digit] + rank] = key;
      sorted_values[next[digit] + rank] = value;
    }
    __syncthreads();
    if (exists && rank == 0) next[digit] += __popc(peers);
  }
}

// offsets[row] is the number of sorted keys below `row`, for each row up to and including `rows`.
extern "C" __global__ void row_offsets(const i64* __restrict__ keys, i64* __restrict__ offsets, i64 count,
                                       i64 rows) {
  const i64 row = thread_number();
  if (row > rows) return;
  i64 low = 0, high = count;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    if (keys[middle] < row) low = middle + 1;
    else high = middle;
  }
  offsets[row] = low;
}
