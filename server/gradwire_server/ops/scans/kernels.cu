// A thread takes one part of one line along the axis. A first launch, with no output, sums up what
// each part does to a state. In the second a thread starts from the summaries of the earlier parts.

constexpr int SUM = 0, PRODUCT = 1, LOG_SUM_EXP = 2;

struct Summary { Total factor, term; };

__device__ inline Total advanced(int kind, Total state, Total factor, Total term) {
  if (kind == SUM) return state + term;
  if (kind == PRODUCT) return state * term;
  // Two equal infinities have no difference.
  if (kind == LOG_SUM_EXP) return larger(state, term) + log1p(exp(state == term ? 0 : -fabs((double)state - term)));
  return (state == 0 ? state : state * factor) + term;
}

extern "C" __global__ void scan(const T* factors, const T* terms, i64* words, T* output, i64 threads, i64 count,
                                i64 length, i64 inner, int kind, bool exclusive, bool reverse) {
  const i64 thread = thread_number(), parts = (count + length - 1) / length;
  if (thread >= threads) return;
  const i64 part = thread / inner % parts, first = thread / inner / parts * count * inner + thread % inner;
  Summary* summaries = reinterpret_cast<Summary*>(words);
  Total factor = 1, state = kind == LOG_SUM_EXP ? (Total)__int_as_float(0xFF800000) : kind == PRODUCT;
  for (i64 back = output ? part : 0; back > 0; --back) {
    const Summary earlier = summaries[thread - back * inner];
    state = advanced(kind, state, earlier.factor, earlier.term);
  }
  for (i64 turn = part * length; turn < smaller(count, (part + 1) * length); ++turn) {
    const i64 at = first + (reverse ? count - 1 - turn : turn) * inner;
    const Total before = state;
    state = advanced(kind, state, factors[at], terms[at]);
    if (output) output[at] = exclusive ? before : state;
    else factor *= factors[at];
  }
  if (!output) summaries[thread] = {factor, state};
}
