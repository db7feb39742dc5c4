// `prepare` changes nothing. It works out the step's numbers, so that the host need not wait for the
// learning rate or the step count. `try_update` changes nothing either.
//
// A launch serves up to 32 variables. Each of its Axes holds one address or size for each of them.

constexpr int SGD = 0, MOMENTUM = 1, NESTEROV = 2, ADAGRAD = 3, ADAM = 4;

struct Numbers { C rate, decay, scale, keep_first, new_first, keep_second, new_second, eps, root, harmless; };

// report[2] gets the first position whose row is not above the one before, and report[3] one less
// than a negative step, or else SPOILED.
constexpr i64 NO_FAULT = -1, SPOILED = 0;

extern "C" __global__ void check_rising(const i64* rows, i64 count, i64* report) {
  const i64 i = thread_number();
  if (i > 0 && i < count && rows[i] <= rows[i - 1]) atomicMin((u64*)report + 2, (u64)i);
}

// A thread takes one variable.
extern "C" __global__ void prepare(Axes numbers, Axes rates, Axes steps, Axes reports, i64 count, double decay,
                                   double shrinkage, double keep_first, double keep_second, double eps,
                                   double harmless_value, double harmless_rate) {
  const i64 v = thread_number();
  if (v >= count) return;
  const i64* step = (const i64*)steps.at[v];
  double rate = *(const C*)rates.at[v], root = 1;
  const double scale = 1 - rate * shrinkage;
  const double harmless = 0 <= rate && rate <= harmless_rate ? harmless_value : -1;
  if (step) {
    if (*step < 0) ((i64*)reports.at[v])[3] = plus(*step, (i64)-1);
    rate /= 1 - pow(keep_first, *step + 1.0);
    root /= sqrt(1 - pow(keep_second, *step + 1.0));
  }
  *(Numbers*)numbers.at[v] = {(C)rate,        (C)decay,             (C)scale, (C)keep_first, (C)(1 - keep_first),
                              (C)keep_second, (C)(1 - keep_second), (C)eps,   (C)root,       (C)harmless};
}

template <int N> struct alignas(N == 1 ? sizeof(C) : N * sizeof(T)) State { C at[N]; };

struct Held { T* var; C *master, *first, *second; };

__device__ inline bool is_within(C value, C bound) { return -bound <= value && value <= bound; }

__device__ inline bool spoils(C value, C old) { return value - value != 0 && value != old; }

__device__ inline void flag(i64* report) {
  if (report[3] == NO_FAULT) atomicMin((u64*)report + 3, (u64)SPOILED);
}

// Element `from` of the gradient is for element `at` of the rest. With a `report` it writes only to that.
template <int N>
__device__ void update_pack(i64 from, i64 shift, int rule, Held held, const T* grad, Numbers n, i64* report) {
  const i64 at = from + shift;
  const Pack<N> gradients = load<N>(grad, from);
  if (report) {
    bool harmless = true;
    for (int lane = 0; lane < N; ++lane) {
      harmless &= is_within(widen(gradients.at[lane]), n.harmless);
      if (n.decay != 0) harmless &= is_within(widen(held.var[at + lane]), n.harmless);
      if (rule == MOMENTUM || rule == NESTEROV) harmless &= is_within(held.first[at + lane], n.harmless);
    }
    if (harmless) return;
  }
  Pack<N> values = load<N>(held.var, at);
  State<N> wide = {}, a = {}, b = {};
  if (sizeof(T) == 2 && held.master) wide = *(State<N>*)(held.master + at);
  if (held.first) a = *(State<N>*)(held.first + at);
  if (held.second) b = *(State<N>*)(held.second + at);
  bool spoiled = false;
  for (int lane = 0; lane < N; ++lane) {
    const C old = widen(values.at[lane]), old_a = a.at[lane], old_b = b.at[lane];
    const C x = sizeof(T) == 2 && widen(narrow<T>(wide.at[lane])) == old ? wide.at[lane] : old;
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
    wide.at[lane] = (rule == ADAM ? x * n.scale : x) - change;
    values.at[lane] = narrow<T>(wide.at[lane]);
    spoiled |= spoils(widen(values.at[lane]), old) || spoils(a.at[lane], old_a) || spoils(b.at[lane], old_b);
  }
  if (report) {
    if (spoiled) flag(report);
    return;
  }
  store(held.var, at, values);
  if (sizeof(T) == 2 && held.master) *(State<N>*)(held.master + at) = wide;
  if (held.first) *(State<N>*)(held.first + at) = a;
  if (held.second) *(State<N>*)(held.second + at) = b;
}

// A thread takes 16 bytes of the gradient, or one element if its rows are not whole packs.
__device__ inline void update_share(i64 thread, int rule, Held held, const T* grad, const i64* rows,
                                    const Numbers* numbers, i64 size, i64 width, i64* report) {
  const bool packed = width % LANES == 0;
  const i64 from = thread * (packed ? LANES : 1);
  if (from >= size) return;
  i64 shift = 0;
  if (rows) {
    const i64 entry = from / width;
    // Of a summing update's equal rows, the first has the gradient.
    if (entry > 0 && rows[entry - 1] == rows[entry]) return;
    shift = (rows[entry] - entry) * width;
  }
  const Numbers n = *numbers;
  if (packed && from + LANES <= size) update_pack<LANES>(from, shift, rule, held, grad, n, report);
  else for (i64 i = from; i < (packed ? size : from + 1); ++i) update_pack<1>(i, shift, rule, held, grad, n, report);
}

// Each variable has whole blocks, up to its entry of `ends`. These are macros, since a parameter whose
// address is taken may be copied to each thread's own memory.
#define FIND_VARIABLE()                       \
  int v = 0;                                  \
  while (ends.at[v] <= (i64)blockIdx.x) ++v;  \
  const i64 thread = thread_number() - (v ? ends.at[v - 1] : 0) * BLOCK

#define UPDATE_SHARE(report)                                                                                \
  update_share(thread, rule, {(T*)vars.at[v], (C*)masters.at[v], (C*)firsts.at[v], (C*)seconds.at[v]},      \
               (const T*)grads.at[v], (const i64*)rows.at[v], (const Numbers*)numbers.at[v], sizes.at[v],   \
               widths.at[v], report)

extern "C" __global__ void try_update(int rule, Axes vars, Axes masters, Axes firsts, Axes seconds, Axes grads,
                                      Axes rows, Axes numbers, Axes sizes, Axes widths, Axes ends, Axes reports) {
  FIND_VARIABLE();
  UPDATE_SHARE((i64*)reports.at[v]);
}

extern "C" __global__ void update(int rule, Axes vars, Axes masters, Axes firsts, Axes seconds, Axes grads, Axes rows,
                                  Axes numbers, Axes sizes, Axes widths, Axes ends, Axes steps, const i64* veto) {
  if (veto && *veto) return;
  FIND_VARIABLE();
  i64* step = (i64*)steps.at[v];
  if (step && thread == 0) *step = plus(*step, (i64)1);
  UPDATE_SHARE(nullptr);
}

template <int N> __device__ void compare_pack(i64 at, const T* values, const T* old, i64* report) {
  const Pack<N> pack = load<N>(values, at);
  for (int lane = 0; lane < N; ++lane) {
    const C value = widen(pack.at[lane]);
    if (value - value != 0 && (!old || value != widen(old[at + lane]))) flag(report);
  }
}

extern "C" __global__ void compare(const T* values, const T* old, i64 size, i64* report) {
  EACH_PACK(size, compare_pack, values, old, report);
}
