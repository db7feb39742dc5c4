// A thread takes one block of Philox4x32-10, as gradwire/_shared/declarations/random.py describes.

extern "C" __global__ void draw(const i64* __restrict__ seed, T* __restrict__ output, i64 size, int digits,
                                bool normal) {
  const i64 first = thread_number() * LANES;
  if (first >= size) return;
  const u64 block = thread_number(), key = seed[0], stream = seed[1];
  unsigned a = block, b = block >> 32, c = stream, d = stream >> 32, low = key, high = key >> 32;
  for (int turn = 0; turn < 10; ++turn, low += 0x9E3779B9, high += 0xBB67AE85) {
    const u64 left = (u64)a * 0xD2511F53, right = (u64)c * 0xCD9E8D57;
    a = (unsigned)(right >> 32) ^ b ^ low, b = right;
    c = (unsigned)(left >> 32) ^ d ^ high, d = left;
  }
  const unsigned words[] = {a, b, c, d};
  T values[LANES];
  for (int lane = 0; lane < LANES; ++lane) {
    const int at = lane * 4 / LANES;
    const u64 word = (u64)words[at] << 32 | (LANES == 2 ? words[at | 1] : 0);
    values[lane] = (T)(word >> (64 - digits)) / (T)((u64)1 << digits);
  }
  for (int lane = 0; normal && lane < LANES; lane += 2) {
    const T radius = sqrt(-2 * log(1 - values[lane])), half_turns = 2 * values[lane + 1];
    values[lane] = radius * cospi(half_turns), values[lane + 1] = radius * sinpi(half_turns);
  }
  for (int lane = 0; lane < LANES; ++lane) {
    if (first + lane < size) output[first + lane] = values[lane];
  }
}
