// Images are NHWC, and a pixel is numbered across the whole batch. Each thread writes N neighbouring
// channels, which are a pack or one, and gathers their terms in a fixed order.

// As in layout.py.
struct Layout {
  i64 height, width, window_height, window_width, row_stride, column_stride, row_dilation, column_dilation;
  i64 top, left, rows, columns, channels, filters, groups;

  __device__ Layout(const Axes& n)
      : height(n.at[0]), width(n.at[1]), window_height(n.at[2]), window_width(n.at[3]), row_stride(n.at[4]),
        column_stride(n.at[5]), row_dilation(n.at[6]), column_dilation(n.at[7]), top(n.at[8]), left(n.at[9]),
        rows(n.at[10]), columns(n.at[11]), channels(n.at[12]), filters(n.at[13]), groups(n.at[14]) {}
};

// Calls a kernel's body with the index of the thread's first element.
#define EACH_THREAD(lanes_of_a_pack, body, ...)                                        \
  const i64 first_element = thread_number() * lanes;                                   \
  if (first_element >= size) return;                                                   \
  if (lanes == 1) body<1>(Layout(numbers), first_element, __VA_ARGS__);                \
  else body<lanes_of_a_pack>(Layout(numbers), first_element, __VA_ARGS__)

#define EACH_LANE _Pragma("unroll") for (int lane = 0; lane < N; ++lane)

// Takes the innermost place off an index. A division of 64 bits is several times as slow.
__device__ inline i64 peel(i64& index, i64 length) {
  const i64 rest = (index | length) >> 32 ? index / length : (unsigned)index / (unsigned)length;
  const i64 place = index - rest * length;
  index = rest;
  return place;
}

struct Pixel {
  i64 column, row, image;
  __device__ Pixel(i64 number, i64 rows, i64 columns)
      : column(peel(number, columns)), row(peel(number, rows)), image(number) {}
};

// The input's pixel at that place in the window of an output's pixel, or -1 in the padding.
__device__ inline i64 under(const Layout& l, Pixel at, i64 down, i64 across) {
  const i64 row = at.row * l.row_stride - l.top + down * l.row_dilation;
  const i64 column = at.column * l.column_stride - l.left + across * l.column_dilation;
  const bool inside = 0 <= row && row < l.height && 0 <= column && column < l.width;
  return inside ? (at.image * l.height + row) * l.width + column : -1;
}

// N channels of the input from `channel` on, or in the padding what that holds.
template <int N>
__device__ inline Pack<N> padded(const Layout& l, const T* x, const T* fill, i64 source, i64 channel) {
  if (source >= 0) return load<N>(x, source * l.channels + channel);
  Pack<N> pack;
  EACH_LANE pack.at[lane] = fill ? *fill : 0;
  return pack;
}

// Calls visit(tap, pixel) for each window that holds a pixel of the input.
template <typename Visit> __device__ inline void each_holder(const Layout& l, Pixel at, Visit visit) {
  for (i64 down = 0; down < l.window_height; ++down) {
    i64 row = at.row + l.top - down * l.row_dilation;
    if (row < 0 || (l.row_stride > 1 && peel(row, l.row_stride)) || row >= l.rows) continue;
    for (i64 across = 0; across < l.window_width; ++across) {
      i64 column = at.column + l.left - across * l.column_dilation;
      if (column < 0 || (l.column_stride > 1 && peel(column, l.column_stride)) || column >= l.columns) continue;
      visit(down * l.window_width + across, (at.image * l.rows + row) * l.columns + column);
    }
  }
}

// ---- Tiles are [group, pixel from `first` on, tap, channel of the group].

template <int N, typename Element>
__device__ inline void unfold_lanes(const Layout& l, i64 index, Element* tile, const Element* x,
                                    const Element* fill, i64 first, i64 count) {
  struct alignas(N * sizeof(Element)) Lanes { Element at[N]; } taken;
  i64 i = index;
  const i64 each = l.channels / l.groups, channel = peel(i, each);
  const i64 across = peel(i, l.window_width), down = peel(i, l.window_height), pixel = peel(i, count);
  const i64 source = under(l, Pixel(first + pixel, l.rows, l.columns), down, across);
  if (source >= 0) taken = *reinterpret_cast<const Lanes*>(x + source * l.channels + i * each + channel);
  else EACH_LANE taken.at[lane] = fill ? *fill : Element();
  *reinterpret_cast<Lanes*>(tile + index) = taken;
}

extern "C" __global__ void unfold(Axes numbers, i64 size, int lanes, T* __restrict__ tile,
                                  const T* __restrict__ x, const T* fill, i64 first, i64 count) {
  EACH_THREAD(LANES, unfold_lanes, tile, x, fill, first, count);
}

// For either type of 16 bits, whatever T is.
extern "C" __global__ void unfold_halves(Axes numbers, i64 size, int lanes, Half* __restrict__ tile,
                                         const Half* __restrict__ x, const Half* fill, i64 first, i64 count) {
  EACH_THREAD(8, unfold_lanes, tile, x, fill, first, count);
}

template <int N>
__device__ inline void fold_lanes(const Layout& l, i64 index, T* dx, const T* tile, i64 first, i64 count, i64 start) {
  i64 i = index += start;
  const i64 each = l.channels / l.groups, channel = peel(i, each), group = peel(i, l.groups);
  const i64 taps = l.window_height * l.window_width;
  Pack<N> sums = {}, whole = load<N>(dx, index);
  each_holder(l, Pixel(i, l.height, l.width), [&](i64 tap, i64 pixel) {
    if (pixel < first || pixel >= first + count) return;
    const Pack<N> terms = load<N>(tile, ((group * count + pixel - first) * taps + tap) * each + channel);
    EACH_LANE sums.at[lane] += terms.at[lane];
  });
  EACH_LANE whole.at[lane] += sums.at[lane];
  store(dx, index, whole);
}

// Adds a tile to the elements of dx from `start` on.
extern "C" __global__ void fold(Axes numbers, i64 size, int lanes, T* __restrict__ dx, const T* __restrict__ tile,
                                i64 first, i64 count, i64 start) {
  EACH_THREAD(LANES, fold_lanes, dx, tile, first, count, start);
}

// ---- Depthwise convolutions. Padding is multiplied too, so that an infinity gives NaN. Threads take
// packs only where each channel has one filter.

template <int N> __device__ inline void add_products(Pack<N>& sums, Pack<N> a, Pack<N> b) {
  EACH_LANE sums.at[lane] += a.at[lane] * b.at[lane];
}

template <int N>
__device__ inline void depthwise_lanes(const Layout& l, i64 index, T* y, const T* x, const T* fill, const T* filter) {
  i64 i = index;
  const i64 m = peel(i, l.filters), channel = N > 1 ? m : m / (l.filters / l.channels);
  const Pixel at(i, l.rows, l.columns);
  Pack<N> sums = {};
  for (i64 down = 0; down < l.window_height; ++down) {
    for (i64 across = 0; across < l.window_width; ++across) {
      const Pack<N> weights = load<N>(filter, (down * l.window_width + across) * l.filters + m);
      add_products(sums, padded<N>(l, x, fill, under(l, at, down, across), channel), weights);
    }
  }
  store(y, index, sums);
}

extern "C" __global__ void depthwise(Axes numbers, i64 size, int lanes, T* __restrict__ y, const T* __restrict__ x,
                                     const T* fill, const T* __restrict__ filter) {
  EACH_THREAD(LANES, depthwise_lanes, y, x, fill, filter);
}

template <int N> __device__ inline void for_input_lanes(const Layout& l, i64 index, T* dx, const T* g, const T* filter) {
  i64 i = index;
  const i64 multiplier = N > 1 ? 1 : l.filters / l.channels, first = peel(i, l.channels) * multiplier;
  Pack<N> sums = {};
  each_holder(l, Pixel(i, l.height, l.width), [&](i64 tap, i64 pixel) {
    for (i64 m = first; m < first + multiplier; ++m) {
      add_products(sums, load<N>(g, pixel * l.filters + m), load<N>(filter, tap * l.filters + m));
    }
  });
  store(dx, index, sums);
}

extern "C" __global__ void depthwise_for_input(Axes numbers, i64 size, int lanes, T* __restrict__ dx,
                                               const T* __restrict__ g, const T* __restrict__ filter) {
  EACH_THREAD(LANES, for_input_lanes, dx, g, filter);
}

template <int N>
__device__ inline void for_filter_lanes(const Layout& l, i64 index, T* partials, const T* x, const T* fill, const T* g,
                                        i64 pixels, i64 parts) {
  i64 i = index;
  const i64 m = peel(i, l.filters), channel = N > 1 ? m : m / (l.filters / l.channels);
  const i64 across = peel(i, l.window_width), down = peel(i, l.window_height);
  Pack<N> sums = {};
  for (i64 pixel = i; pixel < pixels; pixel += parts) {
    const i64 source = under(l, Pixel(pixel, l.rows, l.columns), down, across);
    add_products(sums, padded<N>(l, x, fill, source, channel), load<N>(g, pixel * l.filters + m));
  }
  store(partials, index, sums);
}

// `partials` is [part, tap, filter]. A part takes every parts-th pixel.
extern "C" __global__ void depthwise_for_filter(Axes numbers, i64 size, int lanes, T* __restrict__ partials,
                                                const T* __restrict__ x, const T* fill, const T* __restrict__ g,
                                                i64 pixels, i64 parts) {
  EACH_THREAD(LANES, for_filter_lanes, partials, x, fill, g, pixels, parts);
}

// ---- Pools. A window may be far larger than the image, so only its part inside is walked.

struct Window {
  i64 first, rows, columns;

  __device__ Window(const Layout& l, i64 image, i64 row, i64 column) {
    const i64 top = row * l.row_stride - l.top, left = column * l.column_stride - l.left;
    first = (image * l.height + larger<i64>(top, 0)) * l.width + larger<i64>(left, 0);
    rows = smaller(l.height, top + l.window_height) - larger<i64>(top, 0);
    columns = smaller(l.width, left + l.window_width) - larger<i64>(left, 0);
  }
};

// Calls visit(index) for each of the input's elements that go into the output's element i. Gives their count.
template <typename Visit> __device__ inline i64 each_inside(const Layout& l, i64 i, Visit visit) {
  const i64 channel = peel(i, l.channels);
  const Pixel at(i, l.rows, l.columns);
  const Window window(l, at.image, at.row, at.column);
  for (i64 row = 0; row < window.rows; ++row) {
    for (i64 column = 0; column < window.columns; ++column) {
      visit((window.first + row * l.width + column) * l.channels + channel);
    }
  }
  return window.rows * window.columns;
}

template <int N> __device__ inline void maxima_lanes(const Layout& l, i64 i, T* output, const T* x, const T* g, i64* places) {
  Pack<N> best = {};
  i64 found[N];
  EACH_LANE found[lane] = -1;
  each_inside(l, i, [&](i64 index) {
    const Pack<N> values = load<N>(x, index);
    EACH_LANE {
      const T value = values.at[lane], held = best.at[lane];
      if (found[lane] < 0 || (!(value <= held) && held == held)) best.at[lane] = value, found[lane] = index + lane;
    }
  });
  if (places) {
    EACH_LANE places[i + lane] = found[lane];
    return;
  }
  if (g != x) EACH_LANE best.at[lane] = g[found[lane]];
  store(output, i, best);
}

// Finds each window's first maximum, or first NaN. It writes its index to `places`, or else g there.
extern "C" __global__ void from_maxima(Axes numbers, i64 size, int lanes, T* output, const T* x, const T* g,
                                       i64* places) {
  EACH_THREAD(LANES, maxima_lanes, output, x, g, places);
}

template <int N> __device__ inline void mean_lanes(const Layout& l, i64 i, T* y, const T* x) {
  double sums[N] = {};
  const i64 count = each_inside(l, i, [&](i64 index) {
    const Pack<N> values = load<N>(x, index);
    EACH_LANE sums[lane] += values.at[lane];
  });
  Pack<N> means;
  EACH_LANE means.at[lane] = sums[lane] / count;
  store(y, i, means);
}

extern "C" __global__ void mean(Axes numbers, i64 size, int lanes, T* __restrict__ y, const T* __restrict__ x) {
  EACH_THREAD(LANES, mean_lanes, y, x);
}

// The first window along an axis that reaches a place, counted with the padding.
__device__ inline i64 first_reaching(i64 place, i64 window, i64 stride) {
  return place < window ? 0 : (place - window) / stride + 1;
}

template <int N> __device__ inline void spread_lanes(const Layout& l, i64 own, T* dx, const T* g, const i64* places) {
  i64 i = own;
  const i64 channel = peel(i, l.channels);
  const Pixel at(i, l.height, l.width);
  const i64 down = at.row + l.top, across = at.column + l.left;
  const i64 last_row = smaller(l.rows - 1, down / l.row_stride);
  const i64 first_column = first_reaching(across, l.window_width, l.column_stride);
  const i64 last_column = smaller(l.columns - 1, across / l.column_stride);
  Pack<N> sums = {};
  for (i64 row = first_reaching(down, l.window_height, l.row_stride); row <= last_row; ++row) {
#pragma unroll 1
    for (i64 column = first_column; column <= last_column; ++column) {
      const i64 index = ((at.image * l.rows + row) * l.columns + column) * l.channels + channel;
      const Pack<N> terms = load<N>(g, index);
      if (places) {
        EACH_LANE if (places[index + lane] == own + lane) sums.at[lane] += terms.at[lane];
      } else {
        const Window window(l, at.image, row, column);
        EACH_LANE sums.at[lane] += terms.at[lane] / (T)(window.rows * window.columns);
      }
    }
  }
  store(dx, own, sums);
}

// The gradient of a maximum, or with no `places` of a mean.
extern "C" __global__ void from_windows(Axes numbers, i64 size, int lanes, T* __restrict__ dx,
                                        const T* __restrict__ g, const i64* __restrict__ places) {
  EACH_THREAD(LANES, spread_lanes, dx, g, places);
}
