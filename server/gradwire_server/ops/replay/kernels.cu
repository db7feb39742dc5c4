// A graph keeps its kernels' arguments, so that is where a small constant lives.
extern "C" __global__ void write_bytes(i64 target, Axes words, i64 count) {
  const i64 i = thread_number();
  if (i < count) reinterpret_cast<unsigned char*>(target)[i] = (unsigned char)((u64)words.at[i / 8] >> i % 8 * 8);
}

// A report that no kernel has written to is all ones. `found` starts as 0.
extern "C" __global__ void find_faults(const i64* reports, i64 count, i64* found) {
  const i64 i = thread_number();
  if (i < count && reports[i] != -1) atomicMax((u64*)found, (u64)1);
}
