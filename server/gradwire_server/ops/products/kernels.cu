// For what cuBLAS does not take: integers, and dimensions past 32 bits. The strides are in elements.

extern "C" __global__ void multiply(const T* __restrict__ a, Axes a_strides, const T* __restrict__ b,
                                    Axes b_strides, T* __restrict__ output, i64 size, i64 rows, i64 columns,
                                    i64 depth) {
  const i64 i = thread_number();
  if (i >= size) return;
  const i64 batch = i / columns / rows;
  a += batch * a_strides.at[0] + i / columns % rows * a_strides.at[1];
  b += batch * b_strides.at[0] + i % columns * b_strides.at[2];
  T sum = 0;
  for (i64 k = 0; k < depth; ++k) sum = plus(sum, times(a[k * a_strides.at[2]], b[k * b_strides.at[1]]));
  output[i] = sum;
}
