// `prepare` changes nothing. It checks the indices and works out the step's numbers, so that the
// host need not wait for the learning rate or the step count.

constexpr int SGD = 0, NESTEROV = 2, ADAGRAD = 3, ADAM = 4;

struct Numbers { C rate, decay, scale, keep_first, new_first, keep_second, new_second, eps, root; };

// report[2] gets the first position whose row is not above the one before, and report[3] one less
// than a negative step.
extern "C" __global__ void prepare(C* numbers, const C* lr, const i64* step, double decay, double shrinkage,
                                   double keep_first, double keep_second, double eps, const i64* rows, i64 count,
                                   i64* report) {
  const i64 i = thread_number();
  if (i > 0 && i < count && rows[i] <= rows[i - 1]) atomicMin((u64*)report + 2, (u64)i);
  if (i > 0) return;
  double rate = *lr, root = 1;
  const double scale = 1 - rate * shrinkage;
  if (step) {
    if (*step < 0) report[3] = plus(*step, (i64)-1);
    rate /= 1 - pow(keep_first, *step + 1.0);
    root /= sqrt(1 - pow(keep_second, *step + 1.0));
  }
  *(Numbers*)numbers = {(C)rate,        (C)decay,             (C)scale, (C)keep_first, (C)(1 - keep_first),
                        (C)keep_second, (C)(1 - keep_second), (C)eps,   (C)root};
}

template <int N> struct alignas(N == 1 ? sizeof(C) : N * sizeof(T)) State { C at[N]; };

// Element `from` of the gradient is for element `at` of the rest.
template <int N>
__device__ void update_pack(i64 from, i64 shift, int rule, T* var, C* first, C* second, const T* grad, Numbers n) {
  const i64 at = from + shift;
  const Pack<N> gradients = load<N>(grad, from);
  Pack<N> values = load<N>(var, at);
  State<N> a = {}, b = {};
  if (first) a = *(State<N>*)(first + at);
  if (second) b = *(State<N>*)(second + at);
  for (int lane = 0; lane < N; ++lane) {
    const C x = widen(values.at[lane]);
    C g = widen(gradients.at[lane]);
    if (n.decay != 0) g += n.decay * x;
    C change = n.rate * g;
    if (rule == ADAGRAD) {
      a.at[lane] += g * g;
      change /= sqrt(a.at[lane]) + n.eps;
    } else if (rule == ADAM) {
      a.at[lane] = n.keep_first * a.at[lane] + n.new_first * g;
      b.at[lane] = n.keep_second * b.at[lane] + n.new_second * g * g;
      change = n.rate * a.at[lane] / (sqrt(b.at[lane]) * n.root + n.eps);
    } else if (rule != SGD) {
      a.at[lane] = n.keep_first * a.at[lane] + g;
      change = n.rate * (rule == NESTEROV ? g + n.keep_first * a.at[lane] : a.at[lane]);
    }
    values.at[lane] = narrow<T>((rule == ADAM ? x * n.scale : x) - change);
  }
  store(var, at, values);
  if (first) *(State<N>*)(first + at) = a;
  if (second) *(State<N>*)(second + at) = b;
}

// A thread takes 16 bytes of the gradient, or one element if its rows are not whole packs.
extern "C" __global__ void update(int rule, T* var, C* means, C* squares, i64* step, const T* grad, const i64* rows,
                                  const C* numbers, i64 size, i64 width) {
  if (step && thread_number() == 0) *step = plus(*step, (i64)1);
  const Numbers n = *(const Numbers*)numbers;
  if (!rows) {
    EACH_PACK(size, update_pack, 0, rule, var, means, squares, grad, n);
    return;
  }
  const bool packed = width % LANES == 0;
  const i64 from = thread_number() * (packed ? LANES : 1);
  if (from >= size) return;
  const i64 entry = from / width, shift = (rows[entry] - entry) * width;
  if (packed) update_pack<LANES>(from, shift, rule, var, means, squares, grad, n);
  else update_pack<1>(from, shift, rule, var, means, squares, grad, n);
}
