__device__ inline T shared_length(const T* a, const T* b) {
  const T high = fminf(fmaxf(a[0], a[2]), fmaxf(b[0], b[2]));
  return fmaxf(high - fmaxf(fminf(a[0], a[2]), fminf(b[0], b[2])), 0.0f);
}

__device__ inline T area(const T* box) { return fabsf(box[2] - box[0]) * fabsf(box[3] - box[1]); }

__device__ inline T intersection_over_union(const T* a, const T* b) {
  const T both = shared_length(a, b) * shared_length(a + 1, b + 1);
  return both / (area(a) + area(b) - both);
}

// Of two places, either of which may be -1 for none.
__device__ inline int better(const T* scores, int a, int b) {
  if (a < 0 || b < 0) return a < 0 ? b : a;
  return scores[a] > scores[b] || (scores[a] == scores[b] && a < b) ? a : b;
}

// A block for each image and class. A thread alone touches the flags of its boxes.
extern "C" __global__ void pick_boxes(const T* boxes, const T* scores, bool* is_left, int* picks, i64 classes,
                                      i64 count, i64 most, T overlap, T least) {
  __shared__ int bests[BLOCK];
  const i64 row = blockIdx.x;
  const int own = threadIdx.x;
  boxes += row / classes * count * 4;
  scores += row * count;
  is_left += row * count;
  picks += row * most;
  i64 turn = 0;
  for (i64 last = -1; turn < most; ++turn) {
    int best = -1;
    for (i64 i = own; i < count; i += BLOCK) {
      is_left[i] = last < 0 ? scores[i] > least
                            : is_left[i] && i != last &&
                                  !(intersection_over_union(boxes + 4 * i, boxes + 4 * last) > overlap);
      if (is_left[i]) best = better(scores, best, i);
    }
    bests[own] = best;
    __syncthreads();
    for (int half = BLOCK / 2; half; half /= 2) {
      if (own < half) bests[own] = better(scores, bests[own], bests[own + half]);
      __syncthreads();
    }
    last = bests[0];
    __syncthreads();
    if (last < 0) break;
    if (own == 0) picks[turn] = row * count + last;
  }
  for (turn += own; turn < most; turn += BLOCK) picks[turn] = -1;
}
