// What a formula's operators and functions are, and the parts of the loops around them. cuda.py
// appends the kernels that cuda_source.py writes.

namespace f {

#define FUNCTION template <typename N> __device__ inline
// The type that an integer's unused float functions are compiled for.
#define REAL(x) (decltype(x * 1.0f))x

FUNCTION bool is_integer(N) { return (N)0.5 == 0; }
FUNCTION N add(N x, N y) { return plus(x, y); }
FUNCTION N multiply(N x, N y) { return times(x, y); }
FUNCTION N negative(N x) { return -(typename Wrapping<N>::Type)x; }
FUNCTION N subtract(N x, N y) { return (typename Wrapping<N>::Type)x - y; }
FUNCTION N divide(N x, N y) { return x / y; }
FUNCTION bool less(N x, N y) { return x < y; }
FUNCTION bool less_equal(N x, N y) { return x <= y; }
FUNCTION bool greater(N x, N y) { return x > y; }
FUNCTION bool greater_equal(N x, N y) { return x >= y; }
FUNCTION bool equal(N x, N y) { return x == y; }
FUNCTION bool not_equal(N x, N y) { return x != y; }
FUNCTION N logical_and(N x, N y) { return x && y; }
FUNCTION N logical_or(N x, N y) { return x || y; }
FUNCTION N logical_not(N x) { return !x; }
FUNCTION N where(bool condition, N x, N y) { return condition ? x : y; }
FUNCTION N maximum(N x, N y) { return x > y || x != x ? x : y; }
FUNCTION N minimum(N x, N y) { return x < y || x != x ? x : y; }
FUNCTION N sign(N x) { return x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x; }
FUNCTION N abs(N x) { return x <= 0 ? subtract((N)0, x) : x; }
FUNCTION N floor(N x) { return ::floor(x); }
FUNCTION N ceil(N x) { return ::ceil(x); }
FUNCTION N rint(N x) { return is_integer(x) ? x : (N)::rint(REAL(x)); }
FUNCTION N sqrt(N x) { return ::sqrt(x); }
FUNCTION N exp(N x) { return ::exp(x); }
FUNCTION N expm1(N x) { return ::expm1(x); }
FUNCTION N log(N x) { return ::log(x); }
FUNCTION N log1p(N x) { return ::log1p(x); }
FUNCTION N tanh(N x) { return ::tanh(x); }
FUNCTION N erf(N x) { return ::erf(x); }
FUNCTION N sin(N x) { return ::sin(x); }
FUNCTION N cos(N x) { return ::cos(x); }
FUNCTION N tan(N x) { return ::tan(x); }
FUNCTION N arcsin(N x) { return ::asin(x); }
FUNCTION N arccos(N x) { return ::acos(x); }
FUNCTION N arctan(N x) { return ::atan(x); }
FUNCTION N arctan2(N y, N x) { return ::atan2(y, x); }
FUNCTION N sinh(N x) { return ::sinh(x); }
FUNCTION N cosh(N x) { return ::cosh(x); }
FUNCTION N arcsinh(N x) { return ::asinh(x); }
FUNCTION N arccosh(N x) { return ::acosh(x); }
FUNCTION N arctanh(N x) { return ::atanh(x); }
FUNCTION N bitwise_and(N x, N y) { return x & y; }
FUNCTION N bitwise_or(N x, N y) { return x | y; }
FUNCTION N bitwise_xor(N x, N y) { return x ^ y; }
FUNCTION N invert(N x) { return ~x; }

// A divisor of 0 is reported apart, and must only do no harm.
FUNCTION N fmod(N x, N y) {
  if (!is_integer(x)) return ::fmod(REAL(x), REAL(y));
  return y == 0 || y == -1 ? 0 : x - x / y * y;
}
FUNCTION bool wraps(N rest, N y) { return rest != 0 && (rest < 0) != (y < 0); }
FUNCTION N remainder(N x, N y) {
  const N rest = fmod(x, y);
  return wraps(rest, y) ? rest + y : rest;
}
FUNCTION N floor_divide(N x, N y) {
  if (!is_integer(x)) return ::floor(REAL(x) / y);
  return y == 0 || y == -1 ? negative(x) : x / y - wraps(fmod(x, y), y);
}
FUNCTION N power(N x, N y) {
  if (!is_integer(x)) return ::pow(REAL(x), REAL(y));
  N result = 1;
  for (i64 left = y; left > 0; left >>= 1, x = times(x, x)) result = left & 1 ? times(result, x) : result;
  return result;
}

// As Cast converts: a float that an integer cannot hold gives the nearest one, and a NaN gives 0.
template <typename To, typename From> __device__ inline To converted(From x) {
  if (sizeof(To) == 1) return x != 0;
  if (!is_integer(To()) || sizeof(From) == 1 || is_integer(x)) return x;
  const i64 most = ((u64)1 << (8 * sizeof(To) - 1)) - 1;
  const double value = x, end = (u64)most + 1;
  return value >= end ? most : value <= -end ? -most - 1 : value == value ? (i64)value : 0;
}

}  // namespace f

// A thread takes this many elements, in one load from each input that it can.
constexpr int RUN = 4;
template <typename Stored> struct alignas(RUN * sizeof(Stored) < 16 ? RUN * sizeof(Stored) : 16) Run {
  Stored at[RUN];
};

// Where the element at that position of the domain is, in a tensor with those strides. From axis 1,
// the position is a row's.
__device__ inline i64 offset_of(i64 position, int rank, const Axes& sizes, const Axes& strides, int axis = 0) {
  i64 found = 0;
#pragma unroll 1
  for (; axis < rank - 1; ++axis) {
    const i64 rest = position / sizes.at[axis];
    found += (position - rest * sizes.at[axis]) * strides.at[axis];
    position = rest;
  }
  return found + position * strides.at[rank - 1];
}

// A thread's elements, in a kernel with no rows. An element past the end repeats the last.
struct Place {
  i64 first, size;
  int rank;
  const Axes& sizes;

  template <typename Stored> __device__ Run<Stored> read(const Stored* data) const {
    if (first + RUN <= size) return *reinterpret_cast<const Run<Stored>*>(data + first);
    Run<Stored> run;
    for (int lane = 0; lane < RUN; ++lane) run.at[lane] = data[smaller(first + lane, size - 1)];
    return run;
  }

  // The innermost stride is 1 or 0.
  template <typename Stored> __device__ Run<Stored> read(const Stored* data, const Axes& strides) const {
    Run<Stored> run;
    const bool in_one_row = first + RUN <= size && (rank == 1 || sizes.at[0] % RUN == 0);
    const i64 start = offset_of(first, rank, sizes, strides);
    if (in_one_row && strides.at[0] == 1) return *reinterpret_cast<const Run<Stored>*>(data + start);
    for (int lane = 0; lane < RUN; ++lane) {
      run.at[lane] = data[in_one_row ? start : offset_of(smaller(first + lane, size - 1), rank, sizes, strides)];
    }
    return run;
  }

  template <typename Stored> __device__ void write(Stored* data, Run<Stored> run) const {
    if (first + RUN <= size) {
      *reinterpret_cast<Run<Stored>*>(data + first) = run;
      return;
    }
    for (int lane = 0; lane < RUN; ++lane) {
      if (first + lane < size) data[first + lane] = run.at[lane];
    }
  }
};

template <typename Stored, typename Value> __device__ inline Stored stored(Value value) {
  return narrow<Stored>(f::converted<decltype(widen(Stored()))>(value));
}

struct Adding {
  __device__ static double join(double a, double b) { return a + b; }
};
// A NaN wins, and 0 beats -0, so that the order does not matter.
struct Greatest {
  template <typename N> __device__ static N join(N a, N b) { return a == 0 && b == 0 ? a + b : f::maximum(a, b); }
};

// Joins the values of `width` neighbouring threads: a power of two up to a warp, or the whole block.
// Every thread of their warps must call it, and gets its team's result.
template <typename Way, typename N> __device__ inline N across(int width, N value) {
  __shared__ N of_warps[BLOCK / 32];
  for (int distance = smaller(width, 32) / 2; distance; distance /= 2) {
    value = Way::join(value, __shfl_xor_sync(WHOLE_WARP, value, distance));
  }
  if (width <= 32) return value;
  __syncthreads();
  if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = value;
  __syncthreads();
  value = of_warps[0];
  for (int warp = 1; warp < BLOCK / 32; ++warp) value = Way::join(value, of_warps[warp]);
  return value;
}

// A warp or a block adds up one column of the teams' partial sums.
__device__ inline double column_sum(const double* sums, i64 teams, i64 stride, int width) {
  double sum = 0;
#pragma unroll 4
  for (i64 team = threadIdx.x % width; team < teams; team += width) sum += sums[team * stride];
  return across<Adding>(width, sum);
}
