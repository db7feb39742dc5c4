// Copies between two views. Their addresses and strides are in bytes, so T is only a width.

extern "C" __global__ void copy(i64 source, Axes source_strides, i64 target, Axes target_strides, i64 size,
                                int rank, Axes sizes, bool in_packs) {
  i64 position = thread_number();
  if (position >= size) return;
#pragma unroll 1
  for (int axis = 0; axis < rank; ++axis) {
    const i64 rest = axis + 1 < rank ? position / sizes.at[axis] : 0;
    const i64 coordinate = position - rest * sizes.at[axis];
    source += coordinate * source_strides.at[axis];
    target += coordinate * target_strides.at[axis];
    position = rest;
  }
  if (in_packs) store(reinterpret_cast<T*>(target), 0, load<LANES>(reinterpret_cast<const T*>(source), 0));
  else *reinterpret_cast<T*>(target) = *reinterpret_cast<const T*>(source);
}
