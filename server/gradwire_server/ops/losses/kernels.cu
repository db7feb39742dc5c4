// A warp takes a row. It writes log p if asked, and otherwise p, or with labels or a class the loss's gradient.

__device__ inline T warp_sum(T value) {
  for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(WHOLE_WARP, value, distance);
  return value;
}

extern "C" __global__ void softmax(const T* __restrict__ logits, const T* __restrict__ labels,
                                   const i64* __restrict__ classes, T* __restrict__ output,
                                   T* __restrict__ losses, bool logarithm, i64 rows, i64 depth) {
  const i64 row = thread_number() / 32, first = row * depth + threadIdx.x % 32, end = (row + 1) * depth;
  if (row >= rows) return;
  T peak = logits[row * depth];
  for (i64 i = first; i < end; i += 32) peak = larger(peak, logits[i]);
  for (int distance = 16; distance; distance /= 2) {
    peak = larger(peak, __shfl_xor_sync(WHOLE_WARP, peak, distance));
  }
  // A row may be too long for one float32 sum in each lane.
  double share = 0;
  for (i64 i = first; i < end; i += 32) share += exp(logits[i] - peak);
  const T sum = warp_sum(share);
  T excess = log(sum);
  if (logarithm && sum < T(1.5)) {
    // The peak's 1 would round the others away.
    share = 0;
    for (i64 i = first; i < end; i += 32) share += logits[i] < peak ? exp(logits[i] - peak) : T(0);
    excess = log1p(warp_sum(share));
  }

  const i64 chosen = classes ? row * depth + classes[row] : -1;
  T loss = 0, weight = 1;
  if (labels) {
    share = 0;
    for (i64 i = first; i < end; i += 32) share += labels[i];
    weight = warp_sum(share);
  }
  for (i64 i = first; i < end; i += 32) {
    const T shifted = logits[i] - peak, label = labels ? labels[i] : i == chosen;
    if (label != 0) loss += label * (excess - shifted);
    output[i] = logarithm ? shifted - excess : (weight == 0 ? T(0) : weight * (exp(shifted) / sum)) - label;
  }
  if (!losses) return;
  loss = warp_sum(loss);
  if (threadIdx.x % 32 == 0) losses[row] = loss;
}
