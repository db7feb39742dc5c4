// n[j]  = bias + alpha * sum(x[k]^2 for k near j)
// y[j]  = x[j] * n[j]^-beta
// dx[k] = g[k] * n[k]^-beta - 2 * alpha * beta * x[k] * sum(g[j] * y[j] / n[j] for j near k)
//
// Each window is summed afresh: a running sum would carry one NaN down the whole row. A channel
// whose g is zero contributes nothing, even where its n is zero or NaN.

struct Shape { i64 depth, radius; };
struct Numbers { double bias, alpha, beta; };

template <typename Real> __device__ inline Real power_of(Real inverse, Real beta) {
  if (beta == (Real)0.5) return sqrt(inverse);
  if (beta == (Real)0.75) {
    const Real root = sqrt(inverse);
    return root * sqrt(root);
  }
  return beta == 1 ? inverse : pow(inverse, beta);
}

template <typename Real>
__device__ inline Real gradient_of(Real g, Real x, Real power, Real sum, Real factor) {
  return (g != 0 ? g * power : 0) - (sum != 0 ? factor * x * sum : 0);
}

// ---- One element in float64, straight from memory: for where float32 is not enough.

__device__ inline double exact_inverse(const T* row, i64 channel, Shape shape, Numbers numbers) {
  double sum = 0;
  const i64 last = smaller(channel + shape.radius, shape.depth - 1);
#pragma unroll 1
  for (i64 k = larger(channel - shape.radius, (i64)0); k <= last; ++k) {
    const double x = widen(row[k]);
    sum += x * x;
  }
  return 1 / (numbers.bias + numbers.alpha * sum);
}

__device__ inline double exact_result(const T* g, const T* x, const T* y, i64 index, Shape shape,
                                      Numbers numbers) {
  const i64 channel = index % shape.depth, row = index - channel;
  const double power = power_of(exact_inverse(x + row, channel, shape, numbers), numbers.beta);
  if (!g) return widen(x[index]) * power;
  double sum = 0;
  const i64 last = smaller(channel + shape.radius, shape.depth - 1);
#pragma unroll 1
  for (i64 j = larger(channel - shape.radius, (i64)0); j <= last; ++j) {
    const double gradient = widen(g[row + j]);
    if (gradient != 0) sum += gradient * widen(y[row + j]) * exact_inverse(x + row, j, shape, numbers);
  }
  return gradient_of<double>(widen(g[index]), widen(x[index]), power, sum, 2 * numbers.alpha * numbers.beta);
}

// ---- Narrow windows: one pass over memory.
//
// A block loads SPAN consecutive elements, whatever the rows, and writes all but a halo at each
// end. Each thread keeps its ITEMS elements in registers, and only window terms are shared.

constexpr int ITEMS = 4;
constexpr int SPAN = ITEMS * BLOCK;

// The offsets from an element to the two ends of its window.
struct Window { int before, after; };

__device__ inline C window_sum(const C* terms, int position, Window window) {
  C sum = 0;
  const int last = position + window.after;
  for (int k = position - window.before; k <= last; ++k) sum += terms[k];
  return sum;
}

// A NaN marks what must be redone in float64.
__device__ inline C inverse_of(C sum_of_squares, Numbers numbers, C safe) {
  const C norm = (C)numbers.bias + (C)numbers.alpha * sum_of_squares;
  return sizeof(C) == 8 || (1 / safe <= norm && norm <= safe) ? 1 / norm : (C)__int_as_float(0x7FC00000);
}

__device__ inline C power_or_nan(C inverse, Numbers numbers) {
  return sizeof(C) == 8 || inverse == inverse ? power_of(inverse, (C)numbers.beta) : inverse;
}

template <bool BACKWARD>
__device__ void in_one_pass(const T* __restrict__ g, const T* __restrict__ x, const T* __restrict__ y,
                            T* __restrict__ output, i64 size, Shape shape, int halo, Numbers numbers,
                            C safe) {
  __shared__ C squares[SPAN];
  __shared__ C terms[BACKWARD ? SPAN : 1];
  const i64 start = (i64)blockIdx.x * (SPAN - 2 * halo) - halo + threadIdx.x;
  const int radius = shape.radius;

  C xs[ITEMS], gs[ITEMS], ys[ITEMS], results[ITEMS];
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const i64 index = start + item * BLOCK;
    const bool exists = 0 <= index && index < size;
    xs[item] = exists ? widen(x[index]) : 0;
    gs[item] = BACKWARD && exists ? widen(g[index]) : 0;
    ys[item] = BACKWARD && exists ? widen(y[index]) : 0;
  }

  Window windows[ITEMS];
  // Only the first block starts before element 0, and by less than halo * depth.
  i64 channel = (start < 0 ? start + halo * shape.depth : start) % shape.depth;
  const int channel_step = shape.depth > BLOCK ? BLOCK : BLOCK % (int)shape.depth;
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int position = threadIdx.x + item * BLOCK;
    squares[position] = xs[item] * xs[item];
    // Windows that the span cuts short lie in the halo, where no result depends on them.
    windows[item].before = smaller<i64>(smaller(radius, position), channel);
    windows[item].after = smaller<i64>(smaller(radius, SPAN - 1 - position), shape.depth - 1 - channel);
    channel += channel_step;
    if (channel >= shape.depth) channel -= shape.depth;
  }
  __syncthreads();

#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int position = threadIdx.x + item * BLOCK;
    const C inverse = inverse_of(window_sum(squares, position, windows[item]), numbers, safe);
    const C power = power_or_nan(inverse, numbers);
    results[item] = BACKWARD ? power : xs[item] * power;
    if (BACKWARD) terms[position] = gs[item] != 0 ? gs[item] * ys[item] * inverse : 0;
  }
  if (BACKWARD) __syncthreads();

  unsigned redo = 0;
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const int position = threadIdx.x + item * BLOCK;
    const i64 index = start + item * BLOCK;
    if (position < halo || position >= SPAN - halo || index >= size) continue;
    C result = results[item];
    if (BACKWARD) {
      const C sum = window_sum(terms, position, windows[item]);
      result = gradient_of(gs[item], xs[item], result, sum, (C)(2 * numbers.alpha * numbers.beta));
    }
    if (sizeof(C) == 4 && result - result != 0) redo |= 1 << item;
    else output[index] = narrow<T>(result);
  }
  // Last, when the registers above are free again.
#pragma unroll 1
  for (i64 index = start; redo; redo >>= 1, index += BLOCK) {
    if (redo & 1) output[index] = narrow<T>(exact_result(g, x, y, index, shape, numbers));
  }
}

extern "C" __global__ void forward(const T* __restrict__ x, T* __restrict__ output, i64 size, i64 depth,
                                   i64 radius, int halo, double bias, double alpha, double beta, C safe) {
  in_one_pass<false>(nullptr, x, nullptr, output, size, {depth, radius}, halo, {bias, alpha, beta}, safe);
}

extern "C" __global__ void backward(const T* __restrict__ g, const T* __restrict__ x,
                                    const T* __restrict__ y, T* __restrict__ output, i64 size, i64 depth,
                                    i64 radius, int halo, double bias, double alpha, double beta, C safe) {
  in_one_pass<true>(g, x, y, output, size, {depth, radius}, halo, {bias, alpha, beta}, safe);
}

// ---- The same for rows of whole packs, and windows that reach at most REACH packs to each side. A
// thread's elements are then neighbours, which takes a third of the instructions.

struct alignas(16) Terms { C at[ITEMS]; };

// How many of the packs on each side of a thread's own are in its row and in the span.
struct Neighbours { int before, after; };

template <int REACH>
__device__ inline Terms window_sums_of(Terms own, Terms* shared, Neighbours neighbours, int radius) {
  shared[threadIdx.x] = own;
  __syncthreads();
  Terms near[2 * REACH + 1], sums = {};
#pragma unroll
  for (int away = -REACH; away <= REACH; ++away) {
    const bool exists = -neighbours.before <= away && away <= neighbours.after;
    near[REACH + away] = away == 0 ? own : exists ? shared[threadIdx.x + away] : Terms{};
  }
#pragma unroll
  for (int away = -REACH * ITEMS; away <= REACH * ITEMS; ++away) {
    if (away < -radius || away > radius) continue;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
      const int at = REACH * ITEMS + item + away;
      sums.at[item] += near[at / ITEMS].at[at % ITEMS];
    }
  }
  return sums;
}

template <bool BACKWARD>
__device__ void in_packs(const T* __restrict__ g, const T* __restrict__ x, const T* __restrict__ y,
                         T* __restrict__ output, i64 size, Shape shape, int halo, Numbers numbers, C safe) {
  __shared__ Terms squares[BLOCK];
  __shared__ Terms terms[BACKWARD ? BLOCK : 1];
  const int position = threadIdx.x * ITEMS, radius = shape.radius;
  const i64 first = (i64)blockIdx.x * (SPAN - 2 * halo) - halo + position;
  // A pack outside the tensor repeats its first. No window of a row inside reaches it.
  const i64 index = 0 <= first && first < size ? first : 0;
  const Pack<ITEMS> xs = load<ITEMS>(x, index);
  const Pack<ITEMS> gs = BACKWARD ? load<ITEMS>(g, index) : xs, ys = BACKWARD ? load<ITEMS>(y, index) : xs;
  const i64 packs = (u64)shape.depth / ITEMS, pack = (u64)index / ITEMS % packs;
  const Neighbours neighbours = {(int)smaller<i64>(threadIdx.x, pack),
                                 (int)smaller<i64>(BLOCK - 1 - threadIdx.x, packs - 1 - pack)};
  const auto summed = [&](Terms own, Terms* shared) {
    return radius <= ITEMS ? window_sums_of<1>(own, shared, neighbours, radius)
                           : window_sums_of<2>(own, shared, neighbours, radius);
  };

  Terms own, powers;
  for (int item = 0; item < ITEMS; ++item) own.at[item] = widen(xs.at[item]) * widen(xs.at[item]);
  Terms sums = summed(own, squares);
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const C gradient = widen(gs.at[item]), inverse = inverse_of(sums.at[item], numbers, safe);
    powers.at[item] = power_or_nan(inverse, numbers);
    own.at[item] = gradient != 0 ? gradient * widen(ys.at[item]) * inverse : 0;
  }
  if (BACKWARD) sums = summed(own, terms);
  if (position < halo || position >= SPAN - halo || first >= size) return;

  Pack<ITEMS> results;
  unsigned redo = 0;
  const C factor = 2 * numbers.alpha * numbers.beta;
#pragma unroll
  for (int item = 0; item < ITEMS; ++item) {
    const C value = widen(xs.at[item]), power = powers.at[item];
    const C result = BACKWARD ? gradient_of(widen(gs.at[item]), value, power, sums.at[item], factor) : value * power;
    if (sizeof(C) == 4 && result - result != 0) redo |= 1 << item;
    results.at[item] = narrow<T>(result);
  }
  store(output, first, results);
#pragma unroll 1
  for (i64 at = first; redo; redo >>= 1, ++at) {
    if (redo & 1) output[at] = narrow<T>(exact_result(g, x, y, at, shape, numbers));
  }
}

extern "C" __global__ void forward_in_packs(const T* __restrict__ x, T* __restrict__ output, i64 size, i64 depth,
                                            i64 radius, int halo, double bias, double alpha, double beta, C safe) {
  in_packs<false>(nullptr, x, nullptr, output, size, {depth, radius}, halo, {bias, alpha, beta}, safe);
}

extern "C" __global__ void backward_in_packs(const T* __restrict__ g, const T* __restrict__ x,
                                             const T* __restrict__ y, T* __restrict__ output, i64 size, i64 depth,
                                             i64 radius, int halo, double bias, double alpha, double beta, C safe) {
  in_packs<true>(g, x, y, output, size, {depth, radius}, halo, {bias, alpha, beta}, safe);
}

// ---- Wide windows, in float64, at a cost that does not grow with the radius.
//
// Rows are cut into pieces as wide as a window. Each window is then one piece's suffix and the next
// one's prefix.

// One thread a piece. It sums the squares of `x`, or else `terms`.
extern "C" __global__ void scan_pieces(const T* x, const double* terms, double* prefixes, double* suffixes,
                                       i64 rows, i64 depth, i64 radius) {
  const i64 width = 2 * radius + 1, pieces = (depth + width - 1) / width, piece = thread_number();
  if (piece >= rows * pieces) return;
  const i64 row = piece / pieces * depth, first = row + piece % pieces * width;
  const i64 last = smaller(first + width, row + depth) - 1;
  double forward = 0, backward = 0;
  for (i64 i = first, j = last; i <= last; ++i, --j) {
    prefixes[i] = forward += x ? (double)widen(x[i]) * widen(x[i]) : terms[i];
    suffixes[j] = backward += x ? (double)widen(x[j]) * widen(x[j]) : terms[j];
  }
}

__device__ inline double wide_sum(const double* prefixes, const double* suffixes, i64 index, Shape shape) {
  const i64 channel = index % shape.depth, row = index - channel, width = 2 * shape.radius + 1;
  const i64 first = larger(channel - shape.radius, (i64)0);
  const i64 last = smaller(channel + shape.radius, shape.depth - 1);
  if (first % width == 0) return prefixes[row + last];
  return suffixes[row + first] + (first / width == last / width ? 0 : prefixes[row + last]);
}

// Finishes LRN. For LRNGrad, which passes `g`, it writes `powers` and `terms` instead.
extern "C" __global__ void wide_norms(const T* g, const T* x, const T* y, const double* prefixes,
                                      const double* suffixes, double* powers, double* terms, T* output,
                                      i64 size, i64 depth, i64 radius, double bias, double alpha, double beta) {
  const i64 i = thread_number();
  if (i >= size) return;
  const double inverse = 1 / (bias + alpha * wide_sum(prefixes, suffixes, i, {depth, radius}));
  const double power = power_of(inverse, beta);
  if (!g) {
    output[i] = narrow<T>(widen(x[i]) * power);
    return;
  }
  const double gradient = widen(g[i]);
  powers[i] = power;
  terms[i] = gradient != 0 ? gradient * widen(y[i]) * inverse : 0;
}

extern "C" __global__ void wide_gradient(const T* g, const T* x, const double* prefixes,
                                         const double* suffixes, const double* powers, T* output, i64 size,
                                         i64 depth, i64 radius, double factor) {
  const i64 i = thread_number();
  if (i >= size) return;
  const double sum = wide_sum(prefixes, suffixes, i, {depth, radius});
  output[i] = narrow<T>(gradient_of<double>(widen(g[i]), widen(x[i]), powers[i], sum, factor));
}

// ---- LRNWindowSum. A narrow window has no `prefixes`, and is summed straight from memory.

extern "C" __global__ void window_sums(const T* terms, const double* prefixes, const double* suffixes,
                                       T* output, i64 size, i64 depth, i64 radius) {
  const i64 i = thread_number();
  if (i >= size) return;
  double sum = 0;
  if (prefixes) {
    sum = wide_sum(prefixes, suffixes, i, {depth, radius});
  } else {
    const i64 channel = i % depth, last = i + smaller(radius, depth - 1 - channel);
    for (i64 k = i - smaller(radius, channel); k <= last; ++k) sum += widen(terms[k]);
  }
  output[i] = narrow<T>(sum);
}
