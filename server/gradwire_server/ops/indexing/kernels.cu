// A thread copies one element. The places have been checked, and T is only a width.

extern "C" __global__ void gather(const T* __restrict__ rows, const i64* __restrict__ places,
                                  T* __restrict__ output, i64 size, i64 width, i64 outer, i64 limit, i64 count) {
  const i64 i = thread_number();
  if (i >= size) return;
  const i64 row = i / width, plane = row / count;
  const i64 place = places[plane / outer * count + (row - plane * count)];
  output[i] = rows[(plane * limit + place) * width + (i - row * width)];
}
