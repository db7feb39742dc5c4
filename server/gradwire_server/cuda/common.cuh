// Prepended to every .cu file. Each is compiled once for each element type T.
//
// It includes no CUDA header, so NVRTC alone can compile it.

typedef long long i64;
typedef unsigned long long u64;

struct Half { unsigned short bits; };
struct BFloat16 { unsigned short bits; };
// A caller's bool may be any byte, which C++'s own may not.
struct Flag { unsigned char bits; };
// A number for each axis of a tensor, innermost first.
struct Axes { i64 at[32]; };

__device__ inline float widen(Half x) {
  unsigned short value = x.bits;
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value));
  return result;
}
__device__ inline float widen(BFloat16 x) { return __int_as_float((unsigned)x.bits << 16); }
__device__ inline bool widen(Flag x) { return x.bits != 0; }
template <typename Number> __device__ inline Number widen(Number x) { return x; }

// The type that arithmetic on T is done in.
typedef decltype(widen(T())) C;

// Rounds to nearest even.
template <typename Stored> __device__ inline Stored narrow(decltype(widen(Stored())) value) {
  return value;
}
template <> __device__ inline Half narrow<Half>(float value) {
  unsigned short result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result) : "f"(value));
  return Half{result};
}
template <> __device__ inline BFloat16 narrow<BFloat16>(float value) {
  unsigned bits = __float_as_int(value);
  bits = value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  return BFloat16{(unsigned short)bits};
}

template <> __device__ inline Flag narrow<Flag>(bool value) { return Flag{value}; }

// Integers wrap around, which only unsigned arithmetic promises.
template <typename Number> struct Wrapping { typedef Number Type; };
template <> struct Wrapping<int> { typedef unsigned Type; };
template <> struct Wrapping<i64> { typedef u64 Type; };
template <typename Number> __device__ inline Number plus(Number a, Number b) {
  return (typename Wrapping<Number>::Type)a + b;
}
template <typename Number> __device__ inline Number times(Number a, Number b) {
  return (typename Wrapping<Number>::Type)a * b;
}

// For a long sum or product: float64, or for integers unsigned, where overflow wraps around.
template <typename Number> struct Summed { typedef double Type; };
template <> struct Summed<int> { typedef u64 Type; };
template <> struct Summed<i64> { typedef u64 Type; };
typedef Summed<C>::Type Total;

// N elements that move in one load or store. LANES of them are 16 bytes.
template <int N> struct alignas(N * sizeof(T)) Pack { T at[N]; };
[[maybe_unused]] constexpr int LANES = 16 / sizeof(T);

template <int N> __device__ inline Pack<N> load(const T* data, i64 index) {
  return *reinterpret_cast<const Pack<N>*>(data + index);
}
template <int N> __device__ inline void store(T* data, i64 index, Pack<N> pack) {
  *reinterpret_cast<Pack<N>*>(data + index) = pack;
}

[[maybe_unused]] constexpr int BLOCK = 256;
[[maybe_unused]] constexpr unsigned WHOLE_WARP = 0xFFFFFFFF;

__device__ inline i64 thread_number() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
template <typename Number> __device__ inline Number smaller(Number a, Number b) { return b < a ? b : a; }
template <typename Number> __device__ inline Number larger(Number a, Number b) { return b > a ? b : a; }

// The body of an elementwise kernel: a thread takes one whole pack, or the tail one by one.
#define EACH_PACK(size, function, ...)                                        \
  const i64 first = thread_number() * LANES;                                  \
  if (first + LANES <= (size)) function<LANES>(first, __VA_ARGS__);           \
  else for (i64 i = first; i < (size); ++i) function<1>(i, __VA_ARGS__)
