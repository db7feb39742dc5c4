// What surrounds the calls of cuBLAS and cuSOLVER. kernels.py has the layout.

// The spoilers start as 0. Threads that write to one all write the same.
extern "C" __global__ void find_spoiled(T* stack, T* spoilers, i64 size, i64 columns, i64 rows, int triangle) {
  const i64 i = thread_number();
  if (i >= size) return;
  if ((i % rows - i / rows % columns) * triangle < 0) stack[i] = 0;
  else if (stack[i] - stack[i] != 0) spoilers[i / rows / columns] = __int_as_float(0x7FC00000);
}

extern "C" __global__ void replace_spoiled(T* stack, const T* spoilers, i64 size, i64 columns, i64 rows) {
  const i64 i = thread_number();
  if (i < size && spoilers[i / rows / columns] != 0) stack[i] = i % rows == i / rows % columns;
}

// The batched routines take a stack as the address of each matrix.
extern "C" __global__ void list_addresses(const T* stack, i64* addresses, i64 count, i64 stride) {
  const i64 at = thread_number();
  if (at < count) addresses[at] = (i64)(stack + at * stride);
}

extern "C" __global__ void find_failure(const int* failures, i64* report, i64 count) {
  const i64 at = thread_number();
  if (at < count && failures[at]) atomicMin((u64*)report, (u64)at);
}

extern "C" __global__ void find_zero_pivot(const T* stack, i64* report, i64 count, i64 side) {
  const i64 i = thread_number(), at = i / side;
  if (at < count && stack[i * side + i % side] == 0) atomicMin((u64*)report, (u64)at);
}

extern "C" __global__ void log_determinants(const T* stack, const int* pivots, const T* spoilers, T* signs, T* logs,
                                            i64 count, i64 side) {
  const i64 at = thread_number();
  if (at >= count) return;
  T sign = 1, total = 0;
  for (i64 i = 0; i < side && sign != 0; ++i) {
    const T pivot = stack[(at * side + i) * side + i];
    // Fortran counts rows from 1.
    sign = pivot == 0 ? 0 : (pivot < 0) != (pivots[at * side + i] != i + 1) ? -sign : sign;
    total += log(fabs(pivot));
  }
  signs[at] = sign + spoilers[at];
  logs[at] = total + spoilers[at];
}
