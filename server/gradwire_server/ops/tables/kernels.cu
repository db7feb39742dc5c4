// A thread moves one element between a table's blocks, given by their addresses, and plain rows.

__device__ inline T* row_at(const i64* blocks, i64 shift, i64 slot, i64 width) {
  return reinterpret_cast<T*>(blocks[slot >> shift]) + (slot & ((1LL << shift) - 1)) * width;
}

// As in gradwire/_shared/tables.py.
__device__ inline u64 mixed(u64 bits) {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
  return bits ^ bits >> 31;
}

extern "C" __global__ void read_rows(T* __restrict__ rows, i64 size, i64 width, const i64* blocks,
                                     i64 shift, const i64* slots, const i64* keys, C level, C scale,
                                     i64 salt) {
  const i64 i = thread_number();
  if (i >= size) return;
  const i64 row = i / width, column = i - row * width;
  if (slots[row] >= 0) {
    rows[i] = row_at(blocks, shift, slots[row], width)[column];
    return;
  }
  const u64 bits = mixed(mixed(keys[row] ^ salt) + (column + 1) * 0x9E3779B97F4A7C15ULL);
  const int total = (bits & 65535) + (bits >> 16 & 65535) + (bits >> 32 & 65535) + (bits >> 48);
  rows[i] = narrow<T>(scale == 0 ? level : (C)(total - 2 * 65535) * scale);
}

extern "C" __global__ void write_rows(const T* __restrict__ rows, i64 size, i64 width,
                                      const i64* blocks, i64 shift, const i64* slots, i64 stride) {
  const i64 i = thread_number();
  if (i >= size) return;
  const i64 row = i / width, column = i - row * width;
  row_at(blocks, shift, slots[row], width)[column] = rows[row * stride + column];
}
