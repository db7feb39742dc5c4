// output = round(clamp(input) * scale) * step, with the same roundings as cpu.py.
// Element i belongs to channel i / run % channels.

struct alignas(16) Grid { C low, high, scale, step; };

// Follows the channel along consecutive elements, with one division for them all.
struct Cursor {
  i64 channel = 0, offset = 0, channels, run;

  __device__ Cursor(i64 index, i64 channels, i64 run) : channels(channels), run(run) {
    if (channels > 1) {
      const i64 runs = run > 1 ? index / run : index;
      channel = runs % channels;
      offset = index - runs * run;
    }
  }
  // Moves on one element, and tells whether the channel changed.
  __device__ bool advance() {
    if (channels == 1 || ++offset < run) return false;
    offset = 0;
    if (++channel == channels) channel = 0;
    return true;
  }
};

// Integers that sort as the floats do, so that integer atomics give an exact range in any order.
constexpr i64 LARGEST_KEY = 0x7FFFFFFFFFFFFFFF;
__device__ inline i64 flip_negative(i64 bits) { return bits < 0 ? bits ^ LARGEST_KEY : bits; }
__device__ inline i64 key_of(C value) { return flip_negative(__double_as_longlong(value)); }
__device__ inline C value_of(i64 key) { return (C)__longlong_as_double(flip_negative(key)); }

extern "C" __global__ void reset_ranges(i64* keys, i64 channels) {
  const i64 channel = thread_number();
  if (channel >= channels) return;
  keys[2 * channel] = LARGEST_KEY;
  keys[2 * channel + 1] = ~LARGEST_KEY;
}

// `stride` is a whole number of periods, so each thread stays in one channel.
extern "C" __global__ void measure_ranges(const T* __restrict__ input, i64* keys, i64 size, i64 stride,
                                          i64 channels, i64 run) {
  const i64 first = thread_number();
  i64 low = LARGEST_KEY, high = ~LARGEST_KEY;
  for (i64 i = first < stride ? first : size; i < size; i += stride) {
    const C value = widen(input[i]);
    if (value == value) {
      low = smaller(low, key_of(value));
      high = larger(high, key_of(value));
    }
  }
  // Neighbours in one channel pool what they found. Warp shuffles here crash ptxas 13 on some targets.
  __shared__ i64 owners[BLOCK], lows[BLOCK], highs[BLOCK];
  const i64 channel = owners[threadIdx.x] = Cursor(first, channels, run).channel;
  lows[threadIdx.x] = low;
  highs[threadIdx.x] = high;
  __syncthreads();
  if (threadIdx.x % 32 != 0 && owners[threadIdx.x - 1] == channel) return;
  for (int next = threadIdx.x + 1; next % 32 != 0 && owners[next] == channel; ++next) {
    low = smaller(low, lows[next]);
    high = larger(high, highs[next]);
  }
  // Most threads have nothing new to say. A stale read only costs a needless atomic.
  if (low < keys[2 * channel]) atomicMin(keys + 2 * channel, low);
  if (high > keys[2 * channel + 1]) atomicMax(keys + 2 * channel + 1, high);
}

// Widens each range until zero lies on its grid. The ranges are `keys` if there are any.
extern "C" __global__ void fit_grids(const T* input_min, const T* input_max, const i64* keys, C* grids,
                                     i64* first_bad, i64 channels, C lowest, C highest, C largest) {
  const i64 channel = thread_number();
  if (channel >= channels) return;
  Grid grid;
  grid.low = keys ? value_of(keys[2 * channel]) : widen(input_min[channel]);
  grid.high = keys ? value_of(keys[2 * channel + 1]) : widen(input_max[channel]);
  if (!keys && !(grid.low <= grid.high)) atomicMin((u64*)first_bad, (u64)channel);
  const C from_low = lowest * grid.low > 0 ? lowest / grid.low : largest;
  const C from_high = highest * grid.high > 0 ? highest / grid.high : largest;
  if (from_low < from_high) {
    grid.scale = from_low;
    grid.step = grid.low / lowest;
    grid.high = highest * grid.step;
  } else {
    grid.scale = from_high;
    grid.step = grid.high / highest;
    // A signed grid of one bit ends at zero, and so may have no step.
    if (highest > 0) grid.low = lowest * grid.step;
  }
  if (keys) {
    grid.high = __int_as_float(0x7F800000);
    grid.low = -grid.high;
  }
  reinterpret_cast<Grid*>(grids)[channel] = grid;
}

template <int N>
__device__ void quantize_pack(i64 first, const T* input, const Grid* grids, T* output, i64 channels,
                              i64 run, C overflow, bool half_up) {
  Pack<N> pack = load<N>(input, first);
  Cursor cursor(first, channels, run);
  Grid grid = grids[cursor.channel];
  for (int lane = 0; lane < N; ++lane) {
    if (lane > 0 && cursor.advance()) grid = grids[cursor.channel];
    const C value = larger(smaller(widen(pack.at[lane]), grid.high), grid.low);
    const C scaled = value * grid.scale;
    const C snapped = (half_up ? floor(scaled + (C)0.5) : rint(scaled)) * grid.step;
    // A scale of zero comes from an infinite range, and its NaN should show.
    pack.at[lane] = narrow<T>((-overflow < snapped && snapped < overflow) || grid.scale == 0 ? snapped : value);
  }
  store(output, first, pack);
}

extern "C" __global__ void quantize(const T* __restrict__ input, const C* __restrict__ grids,
                                    T* __restrict__ output, i64 size, i64 channels, i64 run, C overflow,
                                    bool half_up) {
  EACH_PACK(size, quantize_pack, input, reinterpret_cast<const Grid*>(grids), output, channels, run, overflow,
            half_up);
}

extern "C" __global__ void find_nan(const T* input_min, const T* input_max, i64* first_bad, i64 channels) {
  const i64 channel = thread_number();
  if (channel >= channels) return;
  const C low = widen(input_min[channel]), high = widen(input_max[channel]);
  if (low != low || high != high) atomicMin((u64*)first_bad, (u64)channel);
}

template <int N>
__device__ void mask_pack(i64 first, const T* gradients, const T* input, const T* input_min,
                          const T* input_max, T* output, i64 channels, i64 run) {
  Pack<N> result = load<N>(gradients, first);
  const Pack<N> values = load<N>(input, first);
  Cursor cursor(first, channels, run);
  C low = 0, high = 0;
  for (int lane = 0; lane < N; ++lane) {
    if (lane == 0 || cursor.advance()) {
      low = widen(input_min[cursor.channel]);
      high = widen(input_max[cursor.channel]);
    }
    const C value = widen(values.at[lane]);
    // A product, not a choice: an infinite gradient outside the range gives NaN.
    result.at[lane] = narrow<T>(widen(result.at[lane]) * (C)(low <= value && value <= high));
  }
  store(output, first, result);
}

extern "C" __global__ void mask(const T* __restrict__ gradients, const T* __restrict__ input,
                                const T* __restrict__ input_min, const T* __restrict__ input_max,
                                T* __restrict__ output, i64 size, i64 channels, i64 run) {
  EACH_PACK(size, mask_pack, gradients, input, input_min, input_max, output, channels, run);
}
