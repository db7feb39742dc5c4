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

// The sum of what the block's earlier threads give. Every thread must call it, and only once.
__device__ inline i64 sum_before(i64 own) {
  __shared__ i64 warp_totals[BLOCK / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  i64 through = own;
  for (int distance = 1; distance < 32; distance *= 2) {
    const i64 earlier = __shfl_up_sync(WHOLE_WARP, through, distance);
    if (lane >= distance) through += earlier;
  }
  if (lane == 31) warp_totals[warp] = through;
  __syncthreads();
  for (int earlier = 0; earlier < warp; ++earlier) through += warp_totals[earlier];
  return through - own;
}

constexpr int SCAN_ITEMS = 8;

// Exclusive prefix sums within each tile of SCAN_ITEMS * BLOCK values, in place.
extern "C" __global__ void scan_tiles(i64* values, i64* tile_totals, i64 count) {
  const i64 first = thread_number() * SCAN_ITEMS;
  i64 items[SCAN_ITEMS], own = 0;
  for (int item = 0; item < SCAN_ITEMS; ++item) {
    items[item] = own;
    if (first + item < count) own += values[first + item];
  }
  const i64 before = sum_before(own);
  for (int item = 0; item < SCAN_ITEMS; ++item) {
    if (first + item < count) values[first + item] = before + items[item];
  }
  if (threadIdx.x == BLOCK - 1) tile_totals[blockIdx.x] = before + own;
}

extern "C" __global__ void add_tile_starts(i64* values, const i64* tile_starts, i64 count) {
  const i64 i = thread_number();
  if (i < count) values[i] += tile_starts[i / (SCAN_ITEMS * BLOCK)];
}

// ---- One pass of a radix sort. A block takes a tile, and each of its warps a stretch of that, in
// order. `counts` is [tile, digit], and has one more row for the whole.

constexpr int MOST_DIGITS = 1024, SORT_ITEMS = 8, WARPS = BLOCK / 32;

__device__ inline i64 place_of_item(int item) {
  return (thread_number() / 32 * SORT_ITEMS + item) * 32 + threadIdx.x % 32;
}

extern "C" __global__ void count_digits(const i64* __restrict__ keys, i64* __restrict__ counts, i64 count,
                                        int shift, int digits) {
  __shared__ int tally[MOST_DIGITS];
  i64 own[SORT_ITEMS];
  for (int item = 0; item < SORT_ITEMS; ++item) own[item] = keys[smaller(place_of_item(item), count - 1)];
  for (int digit = threadIdx.x; digit < digits; digit += BLOCK) tally[digit] = 0;
  __syncthreads();
  for (int item = 0; item < SORT_ITEMS; ++item) {
    if (place_of_item(item) < count) atomicAdd(tally + (own[item] >> shift & (digits - 1)), 1);
  }
  __syncthreads();
  for (int digit = threadIdx.x; digit < digits; digit += BLOCK) counts[(i64)blockIdx.x * digits + digit] = tally[digit];
}

// Exclusive prefix sums down each column of `counts`. A block takes COLUMNS of them, in PARTS.
constexpr int COLUMNS = 8, PARTS = BLOCK / COLUMNS;

extern "C" __global__ void scan_counts(i64* counts, i64 tiles, int digits) {
  __shared__ i64 sums[PARTS][COLUMNS];
  const int column = threadIdx.x % COLUMNS, part = threadIdx.x / COLUMNS;
  const i64 each = (tiles + PARTS - 1) / PARTS, first = part * each, end = smaller(first + each, tiles);
  counts += blockIdx.x * COLUMNS + column;
  i64 sum = 0;
#pragma unroll 8
  for (i64 tile = first; tile < end; ++tile) sum += counts[tile * digits];
  sums[part][column] = sum;
  __syncthreads();
  sum = 0;
  for (int earlier = 0; earlier < part; ++earlier) sum += sums[earlier][column];
  for (i64 tile = first; tile < end; ++tile) {
    const i64 own = counts[tile * digits];
    counts[tile * digits] = sum;
    sum += own;
  }
  if (part == PARTS - 1) counts[tiles * digits] = sum;
}

// With no `values`, each key's value is its position. A lone tile needs no `counts`.
extern "C" __global__ void scatter_digits(const i64* __restrict__ keys, const i64* __restrict__ values,
                                          const i64* __restrict__ counts, i64* __restrict__ sorted_keys,
                                          i64* __restrict__ sorted_values, i64 count, int shift, int digits) {
  __shared__ unsigned short tallies[WARPS][MOST_DIGITS];
  __shared__ i64 starts[MOST_DIGITS];
  const int lane = threadIdx.x % 32;
  unsigned short* const tally = tallies[threadIdx.x / 32];
  i64 own[SORT_ITEMS];
  for (int item = 0; item < SORT_ITEMS; ++item) own[item] = keys[smaller(place_of_item(item), count - 1)];
  for (int digit = lane; digit < digits; digit += 32) tally[digit] = 0;

  // How many of the warp's earlier keys have the same digit.
  int ranks[SORT_ITEMS] = {};
#pragma unroll
  for (int item = 0; item < SORT_ITEMS; ++item) {
    if (place_of_item(item) - lane >= count) break;
    const bool exists = place_of_item(item) < count;
    const int digit = own[item] >> shift & (digits - 1);
    const unsigned peers = __match_any_sync(WHOLE_WARP, exists ? digit : -1);
    __syncwarp();
    ranks[item] = tally[digit] + __popc(peers & ((1u << lane) - 1));
    __syncwarp();
    if (exists && peers >> lane == 1) tally[digit] = ranks[item] + 1;
  }
  __syncthreads();

  // Each tally becomes that of the earlier warps.
  const int each = (digits + BLOCK - 1) / BLOCK, first = threadIdx.x * each, end = smaller(first + each, digits);
  i64 below = 0;
  for (int digit = first; digit < end; ++digit) {
    int in_tile = 0;
    for (int warp = 0; warp < WARPS; ++warp) {
      const int in_warp = tallies[warp][digit];
      tallies[warp][digit] = in_tile;
      in_tile += in_warp;
    }
    starts[digit] = below + (counts ? counts[(i64)blockIdx.x * digits + digit] : 0);
    below += counts ? counts[(i64)gridDim.x * digits + digit] : in_tile;
  }
  below = sum_before(below);
  for (int digit = first; digit < end; ++digit) starts[digit] += below;
  __syncthreads();

#pragma unroll
  for (int item = 0; item < SORT_ITEMS; ++item) {
    const i64 i = place_of_item(item);
    if (i >= count) break;
    const int digit = own[item] >> shift & (digits - 1);
    const i64 place = starts[digit] + tally[digit] + ranks[item];
    sorted_keys[place] = own[item];
    sorted_values[place] = values ? values[i] : i;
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
