// sum = terms[0] + terms[1] + ..., in that order. `terms` holds the address of each input.

template <int N> __device__ void add_pack(i64 first, const i64* terms, i64 count, T* sum) {
  Pack<N> pack = load<N>(reinterpret_cast<const T*>(terms[0]), first);
  C totals[N];
  for (int lane = 0; lane < N; ++lane) totals[lane] = widen(pack.at[lane]);
  for (i64 term = 1; term < count; ++term) {
    pack = load<N>(reinterpret_cast<const T*>(terms[term]), first);
    for (int lane = 0; lane < N; ++lane) totals[lane] = plus(totals[lane], widen(pack.at[lane]));
  }
  for (int lane = 0; lane < N; ++lane) pack.at[lane] = narrow<T>(totals[lane]);
  store(sum, first, pack);
}

extern "C" __global__ void add_n(const i64* __restrict__ terms, i64 count, T* __restrict__ sum, i64 size) {
  EACH_PACK(size, add_pack, terms, count, sum);
}
