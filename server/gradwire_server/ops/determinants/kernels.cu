// A block takes one matrix, and its threads share the columns. kernels.py has the method.

struct Pivot { i64 row, column; T size; };

extern "C" __global__ void eliminate(T* matrices, i64* partners, T* results, i64 side, bool gives_cofactors) {
  __shared__ Pivot offers[BLOCK];
  __shared__ T spoilers[BLOCK];
  const i64 own = threadIdx.x, step = blockDim.x;
  T* a = matrices + blockIdx.x * side * side;
  i64 *column_of = partners + blockIdx.x * 2 * side, *row_of = column_of + side;

  // Anything that is not finite makes the scale NaN.
  T scale = 1;
  spoilers[own] = 0;
  for (i64 i = own; i < side * side; i += step) spoilers[own] += 0 * a[i];
  for (i64 i = own; i < side; i += step) column_of[i] = row_of[i] = -1;
  __syncthreads();
  for (i64 i = 0; i < step; ++i) scale += spoilers[i];

  for (i64 turn = 0; turn < side; ++turn) {
    Pivot best = {-1, -1, 0};
    for (i64 j = own; j < side; j += step) {
      for (i64 i = 0; i < side && row_of[j] < 0; ++i) {
        const T size = fabs(a[i * side + j]);
        if (column_of[i] < 0 && (best.row < 0 || size > best.size)) best = {i, j, size};
      }
    }
    offers[own] = best;
    __syncthreads();
    best = offers[0];
    for (i64 i = 1; i < step; ++i) {
      if (offers[i].row >= 0 && (best.row < 0 || offers[i].size > best.size)) best = offers[i];
    }
    const i64 row = best.row, column = best.column;
    const T pivot = a[row * side + column];
    const bool is_last = turn == side - 1;
    if (is_last && !gives_cofactors) {
      if (own == 0) results[blockIdx.x] = scale * pivot;
      return;
    }
    const T kept = is_last ? pivot : 1, divisor = is_last || pivot == 0 ? 1 : pivot;
    i64 passed = 0;
    for (i64 i = 0; i < side; ++i) passed += (i < row && column_of[i] < 0) + (i < column && row_of[i] < 0);
    if (!is_last) scale *= passed % 2 ? -pivot : pivot;

    for (i64 j = own; j < side; j += step) {
      if (j == column) continue;
      const T factor = a[row * side + j] / divisor;
      for (i64 i = 0; i < side; ++i) {
        a[i * side + j] = i == row ? factor : kept * a[i * side + j] - factor * a[i * side + column];
      }
    }
    __syncthreads();
    for (i64 i = own; i < side; i += step) a[i * side + column] = (i == row ? 1 : -a[i * side + column]) / divisor;
    if (own == 0) column_of[row] = column, row_of[column] = row;
    __syncthreads();
  }
  for (i64 i = own; i < side * side; i += step) {
    results[blockIdx.x * side * side + i] = scale * a[row_of[i % side] * side + column_of[i / side]];
  }
}
